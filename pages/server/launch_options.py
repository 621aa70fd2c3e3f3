"""Launch options. They are SAMPLERLAB_* environment variables, so `streamlit run` and Docker can set them too."""

import os
import re

from samplerlab import DEFAULT_MODEL
from samplerlab.generation.clients.remote.address import ServerAddress, is_server_address

# In a list that `os.pathsep` separates, a URL extends to the next URL, since its port and its model have colons too.
_URL_START = re.compile(rf"(?:^|{os.pathsep})(?=(?:[\w.-]+\+)?https?://)", re.IGNORECASE)


def get_variable_name(name: str) -> str:
    return f"SAMPLERLAB_{name.upper()}"


def get_option(name: str) -> str | None:
    return os.environ.get(get_variable_name(name)) or None


def list_model_sources() -> list[str]:
    """Return the distinct models given at launch, with server addresses normalized, or else the default model.

    Raise ValueError if an address is invalid. Sessions see these names, so none may contain a key.
    """
    sources = (str(ServerAddress.parse_name(s)) if is_server_address(s) else s for s in _get_list_option("model"))
    return list(dict.fromkeys(sources)) or [DEFAULT_MODEL]


def list_stage_files() -> list[str]:
    return _get_list_option("stages")


def _get_list_option(name: str) -> list[str]:
    """Return the unique entries of the option `name`, split at line breaks or, if it has none, at `os.pathsep`."""
    value = get_option(name) or ""
    if "\n" in value or (is_server_address(value) and "://" not in value):
        entries = value.splitlines()
    else:
        leading_entries, *urls = _URL_START.split(value)
        entries = [*leading_entries.split(os.pathsep), *urls]
    return list(dict.fromkeys(filter(None, entries)))
