"""Session cookies. They hold an HMAC under the access key, never the key itself."""

import hmac
import json
import secrets

from starlette.requests import HTTPConnection
from starlette.responses import Response

from samplerlab.pages.server import access
from samplerlab.pages.state import visitor

_MAX_AGE_SECONDS = 400 * 86_400  # the longest that browsers keep a cookie


def is_authenticated(request: HTTPConnection) -> bool:
    expected = _sign_message(request.cookies.get(visitor.COOKIE_NAME, ""))
    return compare_secrets(request.cookies.get(format_cookie_name(request, "pass"), ""), expected)


def set_session_cookies(request: HTTPConnection, response: Response, *, secure: bool) -> None:
    """Set the visitor token and its signature. An existing token is kept, so stored work survives a key change."""
    token = request.cookies.get(visitor.COOKIE_NAME) or secrets.token_urlsafe()
    for name, value in ((visitor.COOKIE_NAME, token), (format_cookie_name(request, "pass"), _sign_message(token))):
        response.set_cookie(name, value, _MAX_AGE_SECONDS, httponly=True, secure=secure)


def sign_claim(request: HTTPConnection, *claim: str) -> str:
    """Return an HMAC of the strings in `claim` and the visitor cookie of `request`, under the current access key."""
    return _sign_message(json.dumps([request.cookies.get(visitor.COOKIE_NAME, ""), *claim]))


def format_cookie_name(request: HTTPConnection, purpose: str) -> str:
    """Return the cookie name for `purpose`. It includes the port, because browsers share cookies across ports."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"samplerlab_{purpose}{port if port.isascii() and port.isdecimal() else ''}"


def compare_secrets(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _sign_message(message: str) -> str:
    return hmac.new(access.get_access_key().encode(), message.encode(), "sha256").hexdigest()
