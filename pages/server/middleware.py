"""ASGI middleware that authenticates every request, including Streamlit's own routes and the websocket."""

import re
from contextlib import suppress
from functools import partial
from urllib.parse import quote, urlencode, urlsplit

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.proto.BackMsg_pb2 import BackMsg

from samplerlab.pages.components.assets import render_page_template
from samplerlab.pages.server import access, cookies, limits, origins
from samplerlab.pages.server.connection_owner import is_owner_connection

_NO_STORE_HEADERS = {"Cache-Control": "no-store"}
_FORWARDING_HEADER = re.compile(
    r"via|.*forwarded.*|.*(real|client|connecting|remote|originating)-(ip|addr).*|x-(original|envoy|proxy)-.*|"
    r"(cf|ngrok|tailscale)-.*|x-scheme|cdn-loop"
)


class AccessMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif (response := _authorize_request(request := HTTPConnection(scope))) is None:
            if "origin" in request.headers:  # already validated; Streamlit would compare it with Host again
                MutableHeaders(scope=scope)["origin"] = f"http://{request.headers.get('host', '')}"
            is_filtered = scope["type"] == "websocket" and access.is_classroom_mode()
            send = origins.inject_registration_script(request, send)
            await self._app(scope, partial(_receive_filtered_message, receive) if is_filtered else receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await response(scope, receive, send)


def _authorize_request(request: HTTPConnection) -> Response | None:
    """Return the response to send instead of the app's, or None to let the request through."""
    if request.scope["path"] == f"{access.get_base_path()}/{origins.REGISTRATION_PATH}":
        return origins.register_origin(request)
    if not origins.is_allowed_origin(request):
        return PlainTextResponse("Sampler Lab rejects cross-origin requests.", 403)
    if request.scope["path"] == f"{access.get_base_path()}/_stcore/health":
        return None
    if request.scope.get("method") == "GET" and (given_key := request.query_params.get("key")) is not None:
        return _exchange_key(request, given_key.strip())
    if not (cookies.is_authenticated(request) or _is_direct_owner_request(request)):
        return _render_login_page(request, is_wrong_key=False)
    return _reject_oversized_upload(request) if access.is_classroom_mode() else None


def _is_direct_owner_request(request: HTTPConnection) -> bool:
    """Return whether `request` comes from the owner's account with no proxy. Always False in classroom mode."""
    client, server = request.scope.get("client"), request.scope.get("server")
    if (
        access.is_classroom_mode() or not (client and server) or request.scope.get("http_version") == "1.0"
    ):  # nginx's default
        return False
    if any(map(_FORWARDING_HEADER.fullmatch, request.headers)):
        return False
    with suppress(ValueError):
        # Host is checked against DNS rebinding, and the socket because another ASGI server may bind any address.
        url = urlsplit(f"//{request.headers.get('host', '')}")
        is_local = access.is_loopback(url.hostname or "") and access.is_loopback(server[0])
        port = url.port or (443 if request.url.is_secure else 80)
        return is_local and port == server[1] and is_owner_connection(tuple(client), tuple(server))
    return False


def _exchange_key(request: HTTPConnection, given_key: str) -> Response:
    """Exchange `given_key` for session cookies, and redirect to the same URL without the key."""
    is_valid = access.redeem_single_use_key(given_key) or cookies.compare_secrets(
        given_key, access.get_access_key().strip()
    )
    page, query = quote(request.scope["path"].rpartition("/")[2]), urlencode(_get_view_parameters(request))
    response = RedirectResponse(f"./{page}{'?' * bool(query)}{query}", 303, _NO_STORE_HEADERS)
    if _is_direct_owner_request(request):
        return response  # no cookies: the browser would send them to other accounts' servers on this host too
    if not (is_valid or cookies.is_authenticated(request)):
        return _render_login_page(request, is_wrong_key=True)
    cookies.set_session_cookies(request, response, secure=request.scope["scheme"] == "https")
    return response


def _get_view_parameters(request: HTTPConnection) -> list[tuple[str, str]]:
    return [(name, value) for name, value in request.query_params.multi_items() if name != "key"]


def _render_login_page(request: HTTPConnection, *, is_wrong_key: bool) -> Response:
    page = render_page_template(
        "login.html",
        is_wrong_key=is_wrong_key,
        query_parameters=_get_view_parameters(request),
        is_classroom_mode=access.is_classroom_mode(),
    )
    return HTMLResponse(page, 403, _NO_STORE_HEADERS)


def _reject_oversized_upload(request: HTTPConnection) -> Response | None:
    if "transfer-encoding" in request.headers:
        return PlainTextResponse("An upload must have a Content-Length header.", 411)
    if (
        int(request.headers.get("content-length", 0)) > limits.UPLOAD_MB.maximum * 2**20 + 2**12
    ):  # plus multipart overhead
        return PlainTextResponse(f"The limit for an upload is {limits.UPLOAD_MB.maximum} MB.", 413)
    return None


async def _receive_filtered_message(receive: Receive) -> Message:
    """Return the next websocket message, dropping Streamlit's developer requests (git status, skill installation)."""
    while True:
        message, client_message = await receive(), BackMsg()
        with suppress(DecodeError):  # Streamlit rejects a malformed message itself
            client_message.ParseFromString(message.get("bytes") or b"")
        operation = {field.name for field, _ in client_message.backend_operation_request.ListFields()}
        if not (client_message.HasField("load_git_info") or operation & {"install_skills", "dismiss_skills_nudge"}):
            return message
