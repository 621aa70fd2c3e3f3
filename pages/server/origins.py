"""Rejects cross-origin requests, also behind a proxy that rewrites `Host`.

Behind such a proxy the server does not know its public origin, and SameSite cookies do not exclude another port or
subdomain. Each page load therefore carries a token that only a same-origin page can read, and posts it back. That
request's `Origin` is the public one, and a signed cookie records it.
"""

import re
from hashlib import sha256

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import Message, Send

from samplerlab.pages.server import access, cookies

REGISTRATION_PATH = "samplerlab/origin"
_TOKEN_HEADER = "X-Samplerlab-Token"
_SCRIPT = '<script>fetch("%s", {method: "POST", headers: {"%s": "%s"}, referrerPolicy: "origin"})</script>'
_REPRESENTATION_HEADERS = ("accept-encoding", "if-modified-since", "if-none-match", "range")


def is_allowed_origin(request: HTTPConnection) -> bool:
    origin, host = request.headers.get("origin"), request.headers.get("host", "").lower()
    if origin is None or origin.lower() in (f"http://{host}", f"https://{host}"):
        return True
    if request.scope["path"].startswith(f"{access.get_base_path()}/static/"):
        return True  # Streamlit's scripts, which hold no data and load while the origin is being registered
    name, signature = _build_origin_cookie(request, origin)
    return cookies.compare_secrets(request.cookies.get(name, ""), signature)


def register_origin(request: HTTPConnection) -> Response:
    origin, token = request.headers.get("origin", "null"), request.headers.get(_TOKEN_HEADER, "")
    is_own_page = cookies.compare_secrets(token, cookies.sign_claim(request, "page"))
    if origin == "null" or not (is_own_page and cookies.is_authenticated(request)):
        return Response(status_code=403)
    response, secure = Response(status_code=204), origin.startswith("https:")
    if not is_allowed_origin(request):
        response.set_cookie(*_build_origin_cookie(request, origin), httponly=True, secure=secure)
    cookies.set_session_cookies(request, response, secure=secure)  # a proxy may omit X-Forwarded-Proto
    return response


def inject_registration_script(request: HTTPConnection, send: Send) -> Send:
    """Return `send`, or for a page load with cookies one that appends the script to Streamlit's index.html."""
    is_page = re.fullmatch(rf"{re.escape(access.get_base_path())}/\w*", request.scope["path"])
    if not (is_page and request.scope.get("method") == "GET" and cookies.is_authenticated(request)):
        return send
    script = (_SCRIPT % (REGISTRATION_PATH, _TOKEN_HEADER, cookies.sign_claim(request, "page"))).encode()
    request_headers = MutableHeaders(scope=request.scope)
    for name in _REPRESENTATION_HEADERS:  # force a complete, uncompressed response body
        del request_headers[name]

    async def send_with_script(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            del headers["content-length"]
            headers["cache-control"] = "no-store"
        elif not message.get("more_body"):
            message["body"] = message.get("body", b"") + script
        await send(message)

    return send_with_script


def _build_origin_cookie(request: HTTPConnection, origin: str) -> tuple[str, str]:
    name = cookies.format_cookie_name(request, f"origin_{sha256(origin.encode()).hexdigest()[:8]}_")
    return name, cookies.sign_claim(request, "origin", origin)
