"""The servers that this process may contact. The app restricts them, since names reach it from links and uploads."""

from samplerlab.generation.clients.remote.address import ServerAddress

_allowed_origins: set[str] | None = None  # None allows every server


def restrict_servers() -> None:
    """From now on, refuse every server that is not passed to `allow_server`."""
    global _allowed_origins
    _allowed_origins = _allowed_origins or set()


def allow_server(name: str) -> None:
    """Allow the origin of the model `name`. Only a name that the owner gave may be passed."""
    if _allowed_origins is not None:
        _allowed_origins.add(ServerAddress.parse_name(name).origin)


def is_server_allowed(address: ServerAddress) -> bool:
    return _allowed_origins is None or address.origin in _allowed_origins
