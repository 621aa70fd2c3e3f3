"""Reports whether a disconnected tab's session still exists. The client is components/templates/connection.js."""

import secrets

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx

_LAUNCH_ID = secrets.token_hex(8)


def get_session_identity() -> dict[str, str]:
    context = get_script_run_ctx()
    return {"launchId": _LAUNCH_ID, "sessionId": context.session_id if context else ""}


async def report_session_status(request: Request) -> Response:
    is_active = runtime.get_instance().is_active_session(request.query_params.get("id", ""))
    return JSONResponse({"launchId": _LAUNCH_ID, "isActive": is_active})
