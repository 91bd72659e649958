"""The HTTP side of a learner server: who may ask, how much may be sent and how slowly, and which path does what."""

import hmac
import io
import json
import logging
import re
import socket
import socketserver
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from rollick.base.errors import InputError
from rollick.base.loopback import is_loopback
from rollick.base.passwords import without_passwords
from rollick.base.version import __version__
from rollick.remote_learner.config import TOKEN_VARIABLE
from rollick.remote_learner.errors import STATUSES, Malformed, Refusal
from rollick.remote_learner.learner_pool import LearnerId, LearnerPool
from rollick.remote_learner.messages import PROTOCOL, ROOT, TENSORS, About

_LEARNER = re.compile(rf"{ROOT}/runs/([\w-]{{1,64}})/policies/([\w-]{{1,64}})(/updates)?", re.ASCII)
_MOST_CONNECTIONS, _MOST_HEAD_BYTES = 256, 32_768
JSON = "application/json"
_FULL_BODIES = 2
"""The bodies that are being read or wait for their turn take at most as much memory as so many of the largest."""
_IDLE_SECONDS, _STRANGER_SECONDS, _LINGER_SECONDS = 120.0, 10.0, 2.0


class Server(socketserver.ThreadingTCPServer):
    """Not an HTTPServer, which asks the name service about its own address."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(
        self,
        address: tuple[str, int],
        host: LearnerPool,
        token: str | None,
        max_body_bytes: int,
        timeout_seconds: float,
    ) -> None:
        self.host, self.token, self.max_body_bytes, self.timeout_seconds = host, token, max_body_bytes, timeout_seconds
        name, port = address
        if not token and not is_loopback(name):
            raise InputError(
                f"--host {name} lets other machines connect, so it needs a token. Set {TOKEN_VARIABLE} to a secret, "
                "here and for each run."
            )
        self._connections, self._room = threading.Semaphore(_MOST_CONNECTIONS), threading.Condition()
        self._free_bytes = _FULL_BODIES * max_body_bytes
        self.address_family = socket.AF_INET6 if ":" in name else socket.AF_INET
        try:
            super().__init__(("127.0.0.1" if name.lower() == "localhost" else name, port), _Handler)
        except (OSError, TypeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot listen on {name}, port {port}: {reason}. Try another --host or --port.") from None

    @property
    def url(self) -> str:
        name, port = self.server_address[:2]
        return f"http://[{name!s}]:{port}" if self.address_family == socket.AF_INET6 else f"http://{name!s}:{port}"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connections.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._connections.release()

    def reserve(self, size_bytes: int) -> None:
        with self._room:
            if not self._room.wait_for(lambda: self._free_bytes >= size_bytes, self.timeout_seconds):
                raise Refusal("busy", "other requests fill the server's memory.")
            self._free_bytes -= size_bytes

    def free(self, size_bytes: int) -> None:
        with self._room:
            self._free_bytes += size_bytes
            self._room.notify_all()


class _Rationed(io.RawIOBase):
    """Reads a socket up to a deadline and a size. A socket's own timeout starts anew with every byte."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._deadline, self._left_bytes = connection, 0.0, 0

    def allow(self, seconds: float, size_bytes: int) -> None:
        self._deadline, self._left_bytes = time.monotonic() + seconds, size_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (seconds := self._deadline - time.monotonic()) <= 0 or self._left_bytes <= 0:
            raise TimeoutError
        self._connection.settimeout(seconds)
        count = self._connection.recv_into(buffer)
        self._left_bytes -= count
        return count


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Server

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._reader, self._is_known = _Rationed(self.connection), False
        self.rfile = io.BufferedReader(self._reader)

    def handle_one_request(self) -> None:
        self._reader.allow(_IDLE_SECONDS if self._is_known else _STRANGER_SECONDS, _MOST_HEAD_BYTES)
        self._reserved_bytes, self._is_body_read = 0, False
        try:
            super().handle_one_request()
        except OSError:  # the client has gone, and will ask again if it can
            self.close_connection = True
        finally:
            self.server.free(self._reserved_bytes)

    def handle_expect_100(self) -> bool:
        return True  # `_body` answers, once the request is known to be welcome

    def _answer(self) -> None:
        try:
            self._check_caller()
            media_type, content = self._route(self._declared_size())
            status = 200
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            refusal = error if isinstance(error, Refusal) else _internal(error)
            if refusal.code not in ("state_mismatch", "unknown_learner"):
                logging.getLogger("rollick").info("%s from %s: %s", refusal.code, self.client_address[0], refusal)
            status, media_type = STATUSES[refusal.code], JSON
            content = json.dumps({"error": {"code": refusal.code, "message": str(refusal)}}).encode()
        self._send(status, media_type, content)

    do_GET = do_PUT = do_POST = do_DELETE = do_OPTIONS = _answer

    def _check_caller(self) -> None:
        if self.server.token:
            given = self.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self.server.token}".encode()):
                raise Refusal("unauthorized", "the token is missing or wrong.")
        elif "Origin" in self.headers or not is_loopback(_host_in(self.headers.get("Host", ""))):
            # A web page can post to loopback, and can point its own name at it. Browsers tell of both.
            raise Refusal("forbidden", "without a token, the server answers no web page and no name but loopback's.")
        self._is_known = True

    def _declared_size(self) -> int:
        sizes = self.headers.get_all("Content-Length", [])
        if "Transfer-Encoding" in self.headers or (not sizes and self.command in ("PUT", "POST")):
            raise Refusal("length_required", "a body needs a Content-Length.")
        if len(sizes) > 1 or not all(re.fullmatch("[0-9]{1,20}", size) for size in sizes):
            raise Malformed("Content-Length must be one number.")
        if (size := int(sizes[0]) if sizes else 0) > (limit := self.server.max_body_bytes):
            raise Refusal("too_large", f"the body has {size:,} bytes, and the server's --max-body-mb allows {limit:,}.")
        self._is_body_read = size == 0
        return size

    def _route(self, size: int) -> tuple[str, bytes]:
        host = self.server.host
        if (self.command, self.path) == ("GET", ROOT):
            about = About(protocol=PROTOCOL, server=f"rollick {__version__}", max_body_bytes=self.server.max_body_bytes)
            return JSON, about.model_dump_json().encode()
        if found := _LEARNER.fullmatch(self.path):
            name = LearnerId(found[1], found[2])
            match self.command, bool(found[3]):
                case "PUT", False:
                    return JSON, host.open(name, self._body(size)).model_dump_json().encode()
                case "POST", True:
                    return TENSORS, host.update(name, self._body(size))
                case "DELETE", False:
                    host.release(name)
                    return JSON, b"{}"
        raise Refusal("not_found", f"there is no such path. This server has protocol {PROTOCOL}, under {ROOT}.")

    def _body(self, size: int) -> bytes:
        if self.headers.get_content_type() != TENSORS:
            raise Refusal("wrong_media_type", f"Content-Type must be {TENSORS}.")
        self.server.reserve(size)
        self._reserved_bytes = size
        if self.headers.get("Expect", "").lower() == "100-continue":
            super().handle_expect_100()
        self._reader.allow(self.server.timeout_seconds, size)
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionError("the body ended early")
        self._is_body_read = True
        return body

    def _send(self, status: int, media_type: str, content: bytes) -> None:
        self.connection.settimeout(self.server.timeout_seconds if self._is_known else _STRANGER_SECONDS)
        self.send_response_only(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(content)))
        if status == STATUSES["unauthorized"]:
            self.send_header("WWW-Authenticate", "Bearer")
        if not self._is_body_read:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)
        if not self._is_body_read:
            self._linger()

    def _linger(self) -> None:
        """Closing with input unread would reset the connection, and the client might never see why it was refused."""
        self.connection.shutdown(socket.SHUT_WR)
        self._reader.allow(_LINGER_SECONDS, 2**62)
        with suppress(OSError):
            while self._reader.read(2**16):
                pass

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each request would bury those that matter."""


def _host_in(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _internal(error: Exception) -> Refusal:
    logging.getLogger("rollick").error("%s", "".join(traceback.format_exception(error)).rstrip())
    return Refusal(
        "internal",
        f"{type(error).__name__}: {without_passwords(str(error))[:500]}. The server's log has the traceback.",
    )
