"""Rejecting cross-origin requests. Loopback excludes other machines, but not web pages in the user's browser."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.status import HTTP_403_FORBIDDEN, WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK_HOSTNAMES = ("127.0.0.1", "localhost", "::1")


def _is_loopback_host(host: str) -> bool:
    try:
        return urlsplit(f"//{host}").hostname in _LOOPBACK_HOSTNAMES
    except ValueError:
        return False


def is_cross_origin(headers: Headers, method: str) -> bool:
    """Return whether another site's page sent the request. Following a link to the server is allowed."""
    host = headers.get("host", "")
    if not _is_loopback_host(host):  # DNS rebinding: another site's name resolves to this machine
        return True
    origin = headers.get("origin")
    if origin is not None:
        return origin != f"http://{host}"
    is_navigation = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_navigation


def add_origin_guard(app: ASGIApp) -> ASGIApp:
    """Wrap `app` in middleware that rejects cross-origin HTTP requests and WebSocket connections."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or not is_cross_origin(Headers(scope=scope), scope.get("method", "")):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
        else:
            response = JSONResponse({"message": "Requests from other origins are refused."}, HTTP_403_FORBIDDEN)
            await response(scope, receive, send)

    return handle_request
