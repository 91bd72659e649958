"""Runs a learner server's app on uvicorn, with limits on how many connections it holds, and for how long."""

import asyncio
import socket

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from rollick.base.errors import InputError
from rollick.base.loopback import is_loopback
from rollick.remote_learner.app import LearnerApp
from rollick.remote_learner.config import TOKEN_VARIABLE

_MOST_CONNECTIONS = 256
_FIRST_REQUEST_SECONDS = 10.0


class _Connection(H11Protocol):
    """uvicorn alone would wait forever for a slow client, so each connection has a deadline, which the app moves."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"set_deadline": self.set_deadline}
        self.set_deadline(_FIRST_REQUEST_SECONDS)
        if len(self.connections) > _MOST_CONNECTIONS:
            transport.abort()

    def set_deadline(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if seconds is not None and self in self.connections:
            self._timer = self.loop.call_later(seconds, self.transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.set_deadline(None)

    def shutdown(self) -> None:
        """A server that stops waits for no client. A run sends its request again."""
        self.transport.abort()


class Server:
    """It listens from the moment that it is made, so that its URL is known and no early request is lost."""

    def __init__(self, app: LearnerApp, host: str, port: int) -> None:
        if not app.token and not is_loopback(host):
            raise InputError(
                f"--host {host} lets other machines connect, so it needs a token. Set {TOKEN_VARIABLE} to a secret, "
                "here and for each run."
            )
        address = "127.0.0.1" if host.lower() == "localhost" else host
        is_ipv6 = ":" in host
        try:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            self._socket = socket.create_server((address, port), family=family, dualstack_ipv6=is_ipv6)
        except (OSError, TypeError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot listen on {host}, port {port}: {reason}. Try another --host or --port.") from None
        # Connections inherit this. Without it, a small reply can wait 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = self._socket.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if is_ipv6 else f"http://{address}:{port}"
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="off",
            proxy_headers=False,
            timeout_keep_alive=120,
            h11_max_incomplete_event_size=32_768,
            log_config=None,
            log_level="error",
        )
        self._uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        """Serves until a signal, or until `stop` is called from another thread."""
        with self._socket:  # older releases of uvicorn leave it listening if they are stopped while they start
            asyncio.run(self._uvicorn.serve([self._socket]))

    def stop(self) -> None:
        self._uvicorn.should_exit = True
