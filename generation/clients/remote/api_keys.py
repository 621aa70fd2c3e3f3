"""Decides which server receives which API key. Keys are held in memory only."""

import os
import re
import threading

from samplerlab.generation.clients.remote.address import ServerAddress, is_server_address

API_KEY_VARIABLE = "SAMPLERLAB_API_KEY"
# Text that may hold entries must never be sent as one key, which would give a server the others' keys. In a single
# key, `=` is only base64 padding at the end.
_ENTRY_PATTERN = re.compile(r"://|[.:].*=[^=]|localhost=")
_key_by_origin: dict[str, str] = {}
_origin_by_environment_key: dict[str, str] = {}
_lock = threading.Lock()


def set_api_key(server: str, api_key: str | None) -> None:
    """Use `api_key` for the scheme, host and port of `server` in this process. None or "" removes the key."""
    origin = ServerAddress.parse_name(server).origin
    if api_key:
        _key_by_origin[origin] = normalize_api_key(api_key)
    else:
        _key_by_origin.pop(origin, None)


def normalize_api_key(api_key: object) -> str:
    """Remove the whitespace, quotes and "Bearer" that are often copied with a key."""
    key = re.sub(r"(?i)^bearer\s+", "", api_key.strip().strip("\"'")) if isinstance(api_key, str) else ""
    if not re.fullmatch(r"[!-~]+", key):  # an HTTP library would quote an invalid header in its error
        raise ValueError("the API key must be text of printable ASCII characters without spaces")
    return key


def find_api_key(origin: str) -> str | None:
    """Return the key that was given for `origin`, or None."""
    if origin in _key_by_origin:
        return _key_by_origin[origin]
    keys = _read_environment_keys()
    return keys.get(origin) or (keys[""] if _origin_by_environment_key.get(keys.get("", "")) == origin else None)


def claim_environment_key(origin: str) -> str | None:
    """Assign a key without an address to `origin`, which asked for one. Return the origin that the key belongs to.

    Only the first server that asks receives it. Return None if there is no such key.
    """
    with _lock:
        key = _read_environment_keys().get("")
        return _origin_by_environment_key.setdefault(key, origin) if key else None


def _read_environment_keys() -> dict[str, str]:
    """Parse the variable, which holds one key or several `URL=KEY` entries. A key without a URL has the origin ""."""
    if not (value := os.environ.get(API_KEY_VARIABLE, "").strip().strip("\"'")):
        return {}
    if not _ENTRY_PATTERN.search(value):
        return {"": normalize_api_key(value)}
    entries = [entry.strip("\"'").partition("=") for entry in re.findall(r"[^\s,;]+", value)]
    if not all(is_server_address(url) and key for url, _, key in entries):
        raise ValueError(
            f"{API_KEY_VARIABLE} must hold one key, or entries such as https://HOST=KEY separated by spaces"
        )
    return {ServerAddress.parse_name(url).origin: normalize_api_key(key) for url, _, key in entries}
