"""The routes of a learner server, and the checks that a request passes before its body is read."""

import asyncio
import functools
import hmac
import io
import logging
import re
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from rollick.base.loopback import is_loopback
from rollick.base.passwords import without_passwords
from rollick.base.version import __version__
from rollick.remote_learner.errors import STATUSES, Refusal
from rollick.remote_learner.learner_pool import LearnerId, LearnerPool
from rollick.remote_learner.messages import CHUNK_BYTES, PROTOCOL, ROOT, TENSORS, About

_LEARNER = ROOT + "/runs/{run}/policies/{policy}"
_NO_SUCH_PATH = f"there is no such path. This server has protocol {PROTOCOL}, under {ROOT}."
_FULL_BODIES = 2
"""The bodies that are being read, or wait for their turn, may take as much memory as this many of the largest."""

_log = logging.getLogger("rollick")


class _TensorsReply(Response):
    """It is sent in chunks, since asyncio would copy a whole reply twice to buffer it."""

    media_type = TENSORS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for start in range(0, len(self.body), CHUNK_BYTES):
            chunk = self.body[start : start + CHUNK_BYTES]
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await asyncio.sleep(0)  # This lets uvicorn notice a client that has gone.
        await send({"type": "http.response.body"})


class LearnerApp(Starlette):
    """Each request's state must have `set_deadline(seconds)`, after which its connection is closed: see server.py."""

    def __init__(self, pool: LearnerPool, token: str | None, max_body_bytes: int, timeout_seconds: float) -> None:
        self.token = token
        self._pool = pool
        self._max_body_bytes = max_body_bytes
        self._timeout_seconds = timeout_seconds
        self._free_bytes = _FULL_BODIES * max_body_bytes
        self._bytes_freed = asyncio.Condition()
        self._turn = asyncio.Lock()
        table = [
            (["GET"], ROOT, self._about),
            (["PUT"], _LEARNER, self._set_up),
            (["POST"], f"{_LEARNER}/updates", self._update),
            (["DELETE"], _LEARNER, self._release),
            (["GET", "PUT", "POST", "DELETE", "OPTIONS"], "/{anything:path}", self._not_found),
        ]
        routes = [Route(path, functools.partial(self._answer, run), methods=methods) for methods, path, run in table]
        super().__init__(routes=routes)

    async def _about(self, request: Request) -> Response:
        about = About(protocol=PROTOCOL, server=f"rollick {__version__}", max_body_bytes=self._max_body_bytes)
        return JSONResponse(about.model_dump())

    async def _set_up(self, request: Request) -> Response:
        learner_id = _learner_id(request)
        async with self._body(request) as body:
            reply = await asyncio.to_thread(self._pool.open, learner_id, body)
        return JSONResponse(reply.model_dump())

    async def _update(self, request: Request) -> Response:
        learner_id = _learner_id(request)
        async with self._body(request) as body:
            return _TensorsReply(await asyncio.to_thread(self._pool.update, learner_id, body))

    async def _release(self, request: Request) -> Response:
        await asyncio.to_thread(self._pool.release, _learner_id(request))
        return JSONResponse({})

    async def _not_found(self, request: Request) -> Response:
        raise Refusal("not_found", _NO_SUCH_PATH)

    async def _answer(self, endpoint: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        try:
            self._check_caller(request)  # A caller who fails this keeps the short deadline of a new connection.
            try:
                request.state.set_deadline(None)
                self._check_size(request)
                return await endpoint(request)
            finally:
                request.state.set_deadline(self._timeout_seconds)  # For the reply to leave, and the next request.
        except (ClientDisconnect, asyncio.CancelledError):  # A second Ctrl-C cancels. Either way, no one gets this.
            return Response(status_code=408)
        except Refusal as refusal:
            return _error_reply(request, refusal)
        except Exception as error:
            return _error_reply(request, _internal(error))

    def _check_caller(self, request: Request) -> None:
        if self.token:
            given = request.headers.get("Authorization", "")
            if not hmac.compare_digest(given.encode(), f"Bearer {self.token}".encode()):
                raise Refusal("unauthorized", "the token is missing or wrong.")
            return
        # A web page can post to loopback, and can point its own name at it. Browsers reveal both in these headers.
        host = re.sub(r":[0-9]*$", "", request.headers.get("Host", "")).strip("[]")
        if "Origin" in request.headers or not is_loopback(host):
            raise Refusal("forbidden", "without a token, the server answers no web page and no name but loopback's.")

    def _check_size(self, request: Request) -> None:
        lacks_length = request.method in ("PUT", "POST") and "Content-Length" not in request.headers
        if lacks_length or "Transfer-Encoding" in request.headers:
            raise Refusal("length_required", "a body needs a Content-Length.")
        size = int(request.headers.get("Content-Length", 0))
        if size > self._max_body_bytes:
            allowed = f"the server's --max-body-mb allows {self._max_body_bytes:,}"
            raise Refusal("too_large", f"the body has {size:,} bytes, and {allowed}.")

    @asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[bytes]:
        """Reads the body once there is memory for it, and waits for its turn. The block holds both until it ends."""
        if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != TENSORS:
            raise Refusal("wrong_media_type", f"Content-Type must be {TENSORS}.")
        size = int(request.headers["Content-Length"])
        try:
            async with asyncio.timeout(self._timeout_seconds), self._bytes_freed:
                await self._bytes_freed.wait_for(lambda: self._free_bytes >= size)
                self._free_bytes -= size
        except TimeoutError:
            raise Refusal("busy", "other requests fill the server's memory.") from None
        try:
            request.state.set_deadline(self._timeout_seconds)
            body = io.BytesIO()  # `request.body` would hold it twice, as chunks and joined.
            async for chunk in request.stream():
                body.write(chunk)
            request.state.set_deadline(None)
            async with self._turn:
                if await request.is_disconnected():  # So a server that stops does not work through its queue first.
                    raise ClientDisconnect
                yield body.getvalue()
        finally:
            async with self._bytes_freed:
                self._free_bytes += size
                self._bytes_freed.notify_all()


def _learner_id(request: Request) -> LearnerId:
    if not all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in request.path_params.values()):
        raise Refusal("not_found", _NO_SUCH_PATH)
    return LearnerId(**request.path_params)


def _error_reply(request: Request, refusal: Refusal) -> Response:
    if refusal.code not in ("state_mismatch", "unknown_learner"):  # These are routine.
        _log.info("%s from %s: %s", refusal.code, request.client and request.client.host, refusal)
    message = str(refusal).encode(errors="backslashreplace").decode()  # It may quote half of a surrogate pair.
    headers = {"WWW-Authenticate": "Bearer"} if refusal.code == "unauthorized" else None
    return JSONResponse({"error": {"code": refusal.code, "message": message}}, STATUSES[refusal.code], headers)


def _internal(error: Exception) -> Refusal:
    _log.error("%s", "".join(traceback.format_exception(error)).rstrip())
    cause = without_passwords(str(error))[:500]
    return Refusal("internal", f"{type(error).__name__}: {cause}. The server's log has the traceback.")
