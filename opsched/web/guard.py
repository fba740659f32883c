"""Lets through only requests that have the token, and that come from this server's own page.

The token is never a cookie, since a browser sends those to every port of a host.
"""

from hmac import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK = ("127.0.0.1", "localhost")
_HEADERS = {
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(HTTPConnection(scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> PlainTextResponse | None:
        """Any port will do in the host's name, so that a tunnel may forward another."""
        host = request.headers.get("host", "")
        name, _, port = host.lower().partition(":")
        if name not in _LOOPBACK or (port and not port.isdecimal()):
            return PlainTextResponse("This server answers only as 127.0.0.1 or localhost.", 403)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This server answers only its own page.", 403)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        given = request.query_params.get("token", bearer)
        if not compare_digest(given.encode(errors="replace"), self._token):
            text = "The token is missing or wrong. Open the address that `opsched serve` printed."
            return PlainTextResponse(text, 401, {"www-authenticate": "Bearer"})
        return None
