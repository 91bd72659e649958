"""HTTP requests to the one address that the user named, each with a deadline and a limit on the reply's size."""

import io
import ipaddress
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, suppress

import httpx

from rollick.base.errors import InputError
from rollick.remote_learner.config import LearnerConfig, read_token
from rollick.remote_learner.errors import Refusal
from rollick.remote_learner.messages import CHUNK_BYTES, TENSORS

POLL_SECONDS = 0.05
_CONNECT_SECONDS = 10.0
_RETRIED_STATUSES = (408, 429, 502, 503, 504)
_MOST_MESSAGE_CHARACTERS = 1000
# ipaddress's own `is_private` leaves out the range that VPNs use, and includes ranges that may well be routed.
_PRIVATE_NETWORKS = [
    ipaddress.ip_network(name)
    for name in (
        *("0.0.0.0/32", "127.0.0.0/8", "::/127"),  # this machine
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
        *("169.254.0.0/16", "fe80::/10"),  # the local link
    )
]


class Unreachable(Exception):
    """A failure that is worth a retry. The server may or may not have done what it was asked."""


class Connection:
    """It uses httpx's transport, and not its client, which would add proxies, cookies and a log line per request."""

    def __init__(self, config: LearnerConfig) -> None:
        self._config = config
        self._token = read_token()
        try:
            self._url = httpx.Request("GET", config.url or "").url
        except (httpx.InvalidURL, ValueError) as error:
            raise InputError(f"learner.url is not a valid address: {error}.") from None
        self._host: str | None = None
        """The name or address that last answered."""
        self._transport = self._new_transport()

    def _new_transport(self) -> httpx.HTTPTransport:
        # The default context trusts the system's authorities and SSL_CERT_FILE. Plain http need not load those.
        is_https = self._url.scheme == "https"
        context = ssl.create_default_context() if is_https else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return httpx.HTTPTransport(verify=context)

    def request(self, method: str, path: str, body: bytes | None, gives_up: Callable[[float], bool]) -> bytes:
        """Returns the body of a success. `gives_up` is asked now and then, with the seconds waited so far."""
        try:
            status, content = self._exchange_in_thread(method, path, body, gives_up)
        except (OSError, httpx.TransportError) as error:
            self._host = None
            reason = self._redacted(str(error) or type(error).__name__)
            if "CERTIFICATE_VERIFY_FAILED" in reason:
                remedy = "If your own authority signed it, name that in SSL_CERT_FILE."
                raise Refusal("certificate", f"its certificate is not trusted: {reason}. {remedy}") from None
            raise Unreachable(reason) from None
        if status in _RETRIED_STATUSES:
            raise Unreachable(f"HTTP status {status}")
        if status != 200:
            raise self._refusal(status, content)
        return content

    def _exchange_in_thread(
        self, method: str, path: str, body: bytes | None, gives_up: Callable[[float], bool]
    ) -> tuple[int, bytes]:
        """httpx limits only each read and write. Waiting here gives one deadline, and lets a signal end the wait."""
        transport = self._transport
        reply = Future[tuple[int, bytes]]()
        started = time.monotonic()

        def exchange() -> None:
            try:
                with closing(self._send(transport, method, path, body)) as response:
                    content = self._read(transport, response)
                reply.set_result((response.status_code, content))
            except BaseException as error:
                reply.set_exception(error)

        threading.Thread(target=exchange, name="rollick-learner", daemon=True).start()
        try:
            while not wait([reply], POLL_SECONDS).done:
                waited = time.monotonic() - started
                if waited > self._config.timeout_seconds:
                    raise TimeoutError(f"no reply within learner.timeout_seconds, {self._config.timeout_seconds:g}")
                if gives_up(waited):
                    raise TimeoutError("no reply")
        except BaseException:  # A socket cannot safely be closed while a thread uses it, so the thread keeps this one.
            self._transport = self._new_transport()
            reply.add_done_callback(lambda _: transport.close())
            raise
        return reply.result()

    def _send(self, transport: httpx.HTTPTransport, method: str, path: str, body: bytes | None) -> httpx.Response:
        headers = {"Host": self._url.netloc.decode(), "Accept-Encoding": "identity"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        content = None
        if body is not None:
            headers |= {"Content-Type": TENSORS, "Content-Length": str(len(body))}
            # In chunks, since httpx copies all that is left after each partial write.
            chunks = (body[start : start + CHUNK_BYTES] for start in range(0, len(body), CHUNK_BYTES))
            content = self._until_abandoned(transport, chunks)
        seconds = self._config.timeout_seconds + 1
        options = {"timeout": httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)).as_dict()}

        def send_to(host: str) -> httpx.Response:
            url = self._url.copy_with(host=host, raw_path=self._url.raw_path.rstrip(b"/") + path.encode())
            request = httpx.Request(method, url, headers=headers, content=content, extensions=options)
            response = transport.handle_request(request)
            self._host = host
            return response

        *others, last = [self._host] if self._host else self._allowed_hosts()
        for host in others:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return send_to(host)
        return send_to(last)

    def _allowed_hosts(self) -> list[str]:
        """An unencrypted token goes to the very address that was checked, since a name may change its meaning."""
        name = self._url.raw_host.decode()
        if self._url.scheme == "https" or not self._token:
            return [name]
        addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(name, self._url.port, type=socket.SOCK_STREAM)]
        if private := list(filter(_is_private, addresses)):
            return private
        raise Refusal(
            "public",
            f"{addresses[0]} is a public address, and http would send the token there in clear. Use https, with a "
            "proxy in front of the server; or an SSH tunnel; or the server's address in a private network.",
        )

    def _read(self, transport: httpx.HTTPTransport, response: httpx.Response) -> bytes:
        limit = self._config.max_reply_mb * 10**6
        too_large = Refusal("large_reply", f"its reply exceeds learner.max_reply_mb, {self._config.max_reply_mb:,}.")
        if int(response.headers.get("Content-Length", 0)) > limit:
            raise too_large
        content = io.BytesIO()
        for chunk in self._until_abandoned(transport, response.iter_raw()):
            content.write(chunk)
            if content.tell() > limit:
                raise too_large
        return content.getvalue()

    def _until_abandoned(self, transport: httpx.HTTPTransport, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Ends a transfer that no one waits for any longer, so that it does not compete with the retry."""
        for chunk in chunks:
            if transport is not self._transport:
                raise TimeoutError
            yield chunk

    def _refusal(self, status: int, content: bytes) -> Refusal:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            error = json.loads(content)["error"]
            return Refusal(str(error["code"]), self._redacted(str(error["message"])))
        if 300 <= status < 400:
            return Refusal("redirect", "it redirects, and no redirect is followed. Set learner.url to the final one.")
        codes = {401: "unauthorized", 413: "too_large"}  # A proxy in front of the server may send these.
        return Refusal(codes.get(status, "http"), f"HTTP status {status}, which is not from a learner server.")

    def _redacted(self, text: str) -> str:
        """Errors are stored with the run, and a server may quote what it was sent."""
        return (text.replace(self._token, "<token>") if self._token else text)[:_MOST_MESSAGE_CHARACTERS]

    def close(self) -> None:
        self._transport.close()


def _is_private(address: str) -> bool:
    """Whether the internet does not route to this IP address."""
    parsed = ipaddress.ip_address(address)
    return any((getattr(parsed, "ipv4_mapped", None) or parsed) in network for network in _PRIVATE_NETWORKS)
