"""The server's mode (single-user or classroom), its access key, and the links that contain the key."""

import os
import secrets
import socket
import threading
import webbrowser
from contextlib import suppress
from functools import cache, partial
from ipaddress import ip_address
from urllib.parse import urlencode

import psutil
import streamlit as st

from samplerlab.analysis.storage.data_directory import get_data_directory
from samplerlab.pages.server import launch_options

MIN_KEY_LENGTH = 12
_KEY_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # omits characters that are easily confused
_WILDCARD_ADDRESSES = ("", "0.0.0.0", "::")
_OWNER_KEY_FILE = "access_key"
_single_use_keys: set[str] = set()


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def get_configured_key() -> str | None:
    """Return SAMPLERLAB_KEY, or None if it is unset. Raise ValueError if it is shorter than `MIN_KEY_LENGTH`."""
    if (configured_key := launch_options.get_option("key")) and len(configured_key) < MIN_KEY_LENGTH:
        raise ValueError(f"{launch_options.get_variable_name('key')} must have at least {MIN_KEY_LENGTH} characters")
    return configured_key


@cache
def is_classroom_mode() -> bool:
    """Return whether the server binds a non-loopback address or has a configured key.

    A configured key enables classroom mode on loopback too, because a proxy or a tunnel may forward to it.
    """
    return bool(get_configured_key()) or not is_loopback(_get_bind_address())


@cache
def get_access_key() -> str:
    """Return the access key. A classroom key always differs from the owner's, so it never opens the owner's data."""
    if is_classroom_mode():
        return get_configured_key() or _generate_key()
    try:
        return _load_owner_key()
    except OSError:  # without a writable data directory, the key is valid until the server exits
        return _generate_key()


def _generate_key() -> str:
    return "-".join("".join(secrets.choice(_KEY_ALPHABET) for _ in range(4)) for _ in range(4))


def _load_owner_key() -> str:
    """Read or create the key file in the data directory. It keeps tabs and bookmarks valid across restarts."""
    path = get_data_directory() / _OWNER_KEY_FILE
    with suppress(FileNotFoundError, UnicodeError):
        status, saved_key = path.stat(), path.read_text("ascii").strip()
        is_private = os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)
        if is_private and len(saved_key) >= MIN_KEY_LENGTH:
            return saved_key
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with open(path, "x", encoding="ascii", opener=partial(os.open, mode=0o600)) as file:
        print(new_key := _generate_key(), file=file)
    return new_key


def redeem_single_use_key(candidate: str) -> bool:
    """Return whether `candidate` is the key that `open_browser` issued, which is then invalid."""
    is_valid = candidate in _single_use_keys
    _single_use_keys.discard(candidate)
    return is_valid


def open_browser() -> None:
    """Open the app with a single-use key, because other accounts can read the browser's command line."""
    if not st.get_option("server.headless"):
        _single_use_keys.add(single_use_key := _generate_key())
        link = _format_link(_list_link_hosts()[-1], single_use_key)
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()


def get_base_path() -> str:
    return f"/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/")


def format_welcome_message() -> str:
    """Return the start-up message. Streamlit's own omits the key and queries an external service for the IP address."""
    links = "".join(f"    {_format_link(host, get_access_key())}\n" for host in _list_link_hosts())
    key_variable = launch_options.get_variable_name("key")
    if not is_classroom_mode():
        warning = "Whoever has this link can use the app as you, with your runs and files."
        return f"\nSampler Lab is running at\n\n{links}\n{warning} To serve a class, set {key_variable}.\n"
    key_hint = "" if get_configured_key() else f"\nThe key is new at each launch. To keep one, set {key_variable}.\n"
    return f"\nSampler Lab is open to whoever has this link:\n\n{links}{key_hint}"


def _format_link(host: str, access_key: str) -> str:
    scheme, port = "https" if st.get_option("server.sslCertFile") else "http", st.get_option("browser.serverPort")
    return (
        f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}{get_base_path()}/?{urlencode({'key': access_key})}"
    )


def _get_bind_address() -> str:
    return st.get_option("server.address") or ""


def _list_link_hosts() -> list[str]:
    if (public_host := st.get_option("browser.serverAddress")) != "localhost":
        return [public_host]
    if _get_bind_address() not in _WILDCARD_ADDRESSES:
        return [_get_bind_address()]
    local_addresses = (
        entry.address
        for interface in psutil.net_if_addrs().values()
        for entry in interface
        if entry.family == socket.AF_INET
    )
    return [
        *(host for host in local_addresses if not (is_loopback(host) or ip_address(host).is_link_local)),
        "localhost",
    ]
