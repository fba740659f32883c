"""Listens on loopback until it is stopped."""

import secrets
import signal
import socket
from collections.abc import Callable

import uvicorn

from opsched.errors import Error
from opsched.web.app import make_app

_ADDRESS, _LAST_SECONDS = "127.0.0.1", 2


def serve(port: int, most_bytes: int, announce: Callable[[str], None]) -> None:
    """`announce` gets the page's address, with its token. Port 0 means any that is free."""
    try:
        listener = socket.create_server((_ADDRESS, port))
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]
        raise Error(f"cannot listen on port {port}: {reason}\n  try: --port 0") from None
    with listener:
        token = secrets.token_urlsafe(24)
        # An access log would hold the token.
        config = uvicorn.Config(
            make_app(token, most_bytes),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=_LAST_SECONDS,
        )
        server = uvicorn.Server(config)
        # uvicorn takes two of these while it runs, and then passes them on to these handlers.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        announce(f"http://{_ADDRESS}:{listener.getsockname()[1]}/?token={token}")
        server.run([listener])
