"""HTTP requests to the one address that the user named: `http.client` knows no proxy and follows no redirect."""

import http.client
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from urllib.parse import urlsplit

from rollick.remote_learner.access import is_private, read_token
from rollick.remote_learner.config import LearnerConfig
from rollick.remote_learner.errors import Refusal
from rollick.remote_learner.messages import TENSORS

POLL_SECONDS = 0.05
_CONNECT_SECONDS = 10.0
_PASSING_STATUSES = (408, 429, 502, 503, 504)
_MOST_MESSAGE_CHARACTERS = 1000


class Unreachable(Exception):
    """A failure that may pass. The server may or may not have done what it was asked."""


class _PrivateConnection(http.client.HTTPConnection):
    """For a token in clear. It connects to the very address that it checked, since a name may change its meaning."""

    def connect(self) -> None:
        found = [str(own[4][0]) for own in socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)]
        addresses = list(filter(is_private, found))
        if not addresses:
            raise Refusal(
                "public",
                f"{found[0]} is a public address, and http would send the token there in clear. Use https, with a "
                "proxy in front of the server; or an SSH tunnel; or the server's address in a private network.",
            )
        for address in addresses:
            try:
                self.sock = socket.create_connection((address, self.port), self.timeout)
            except OSError:
                if address == addresses[-1]:
                    raise
            else:
                self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return


class Connection:
    def __init__(self, config: LearnerConfig) -> None:
        assert config.url is not None
        self._config, self._url, self._token = config, urlsplit(config.url), read_token()
        self._http: http.client.HTTPConnection | None = None

    def request(self, method: str, path: str, body: bytes | None, gives_up: Callable[[float], bool]) -> bytes:
        """Returns the body of a success. `gives_up` is asked now and then, with the seconds waited so far."""
        was_open = self._http is not None and self._http.sock is not None
        while True:
            try:
                return self._await(method, path, body, gives_up)
            except ssl.SSLCertVerificationError as error:
                remedy = "If your own authority signed it, name that in SSL_CERT_FILE."
                raise Refusal(
                    "certificate", f"its certificate is not trusted: {error.verify_message}. {remedy}"
                ) from None
            except (OSError, http.client.HTTPException) as error:
                # Servers close idle connections, which is no failure.
                if not was_open or not isinstance(error, ConnectionError | ssl.SSLEOFError):
                    raise Unreachable(self._shown(getattr(error, "strerror", None) or str(error))) from None
                was_open = False

    def _await(self, method: str, path: str, body: bytes | None, gives_up: Callable[[float], bool]) -> bytes:
        """A thread does the talking, so that the whole exchange has one deadline and a signal can end the wait."""
        link, reply, started = self._http or self._new_link(), Future[bytes](), time.monotonic()
        self._http = link

        def talk() -> None:
            try:
                reply.set_result(self._talk(link, method, path, body))
            except BaseException as error:
                link.close()
                reply.set_exception(error)

        threading.Thread(target=talk, name="rollick-learner", daemon=True).start()
        try:
            while not wait([reply], POLL_SECONDS).done:
                if (waited := time.monotonic() - started) > self._config.timeout_seconds:
                    raise TimeoutError(f"no reply within learner.timeout_seconds, {self._config.timeout_seconds:g}")
                if gives_up(waited):
                    raise TimeoutError("no reply")
        except BaseException:
            self._http = None
            with suppress(OSError, AttributeError):
                link.sock.shutdown(socket.SHUT_RDWR)
            reply.add_done_callback(lambda _: link.close())
            raise
        return reply.result()

    def _new_link(self) -> http.client.HTTPConnection:
        host, seconds = self._url.hostname or "", min(_CONNECT_SECONDS, self._config.timeout_seconds)
        if self._url.scheme == "https":
            context = ssl.create_default_context()
            return http.client.HTTPSConnection(host, self._url.port or 443, timeout=seconds, context=context)
        kind = _PrivateConnection if self._token else http.client.HTTPConnection
        return kind(host, self._url.port or 80, timeout=seconds)

    def _talk(self, link: http.client.HTTPConnection, method: str, path: str, body: bytes | None) -> bytes:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        headers |= {} if body is None else {"Content-Type": TENSORS}
        if link.sock is None:
            link.connect()
        link.sock.settimeout(self._config.timeout_seconds + 1)
        with suppress(ConnectionError):  # a server that refuses a body may have said why before it hung up
            link.request(method, self._url.path.rstrip("/") + path, body, headers)
        with link.getresponse() as response:
            limit, declared = self._config.max_reply_mb * 10**6, response.length
            if (declared or 0) > limit or len(content := _read_at_most(response, limit)) > limit:
                raise Refusal("large_reply", f"its reply exceeds learner.max_reply_mb, {self._config.max_reply_mb:,}.")
        if declared is not None and len(content) < declared:
            raise ConnectionResetError("the reply ended early")
        if response.status in _PASSING_STATUSES:
            raise Unreachable(f"HTTP status {response.status}")
        if response.status != 200:
            raise self._refusal(response.status, content)
        return content

    def _refusal(self, status: int, content: bytes) -> Refusal:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            error = json.loads(content)["error"]
            return Refusal(str(error["code"]), self._shown(str(error["message"])))
        if 300 <= status < 400:
            return Refusal(
                "redirect", "it redirects, and no redirect is followed. Set learner.url to the final address."
            )
        codes = {401: "unauthorized", 413: "too_large"}  # as a proxy in front of it would say
        return Refusal(codes.get(status, "http"), f"HTTP status {status}, which is not from a learner server.")

    def _shown(self, text: str) -> str:
        """Errors are stored with the run, and a server may quote what it was sent."""
        return (text.replace(self._token, "<token>") if self._token else text)[:_MOST_MESSAGE_CHARACTERS]

    def close(self) -> None:
        if self._http:
            self._http.close()


def _read_at_most(response: http.client.HTTPResponse, limit: int) -> bytes:
    """Stops once it has more than `limit` bytes."""
    if response.length is not None:
        return response.read(response.length)
    content = bytearray()
    while len(content) <= limit and (piece := response.read(2**20)):
        content += piece
    return bytes(content)
