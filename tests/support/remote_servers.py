"""Learner servers for tests, on free loopback ports: real processes, a thread, and a stand-in that misbehaves."""

import asyncio
import http.client
import json
import socketserver
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

import httpx

import rollick
from rollick.remote_learner.app import LearnerApp
from rollick.remote_learner.learner_pool import LearnerPool, PoolSettings
from rollick.remote_learner.messages import TENSORS
from rollick.remote_learner.server import Server
from support.command import COMMAND, TESTS, environment

TOKEN = "a-secret-for-tests"
SERVE = [*COMMAND, "serve-learner"]
SB3 = [sys.executable, str(TESTS.parent / "examples/sb3_learner.py")]


@contextmanager
def server_process(words, *options, port=0):
    """The process, with its `url`."""
    words, variables = [*words, *map(str, options), "--port", str(port)], environment(ROLLICK_LEARNER_TOKEN=TOKEN)
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            process.url = process.stdout.readline().strip()
            assert process.url.startswith("http://127.0.0.1:")
            yield process
        finally:
            process.kill()


@contextmanager
def _in_thread(run, stop):
    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


@contextmanager
def server_thread(token=TOKEN, max_body_bytes=10**7, timeout_seconds=60, **settings):
    with closing(LearnerPool(PoolSettings(**{"memory_bytes": 10**9, "learners": 8} | settings))) as pool:
        server = Server(LearnerApp(pool, token, max_body_bytes, timeout_seconds), "127.0.0.1", 0)
        with _in_thread(server.run, server.stop):
            yield server


def call_app(pool, method, path, body=b"", headers=()):
    """The response of a server without a token, called in this process with no connection."""
    app = LearnerApp(pool, None, 10**6, 60)

    async def with_state(scope, receive, send):
        await app(scope | {"state": {"set_deadline": lambda seconds: None}}, receive, send)

    async def call():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(with_state), base_url="http://localhost") as client:
            return await client.request(method, path, content=body, headers={"Content-Type": TENSORS} | dict(headers))

    return asyncio.run(call())


def ask(url, method, path, body=None, token=TOKEN, **headers):
    """The status and the body."""
    headers = {"Content-Type": TENSORS} | ({"Authorization": f"Bearer {token}"} if token else {}) | headers
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=300)) as link:
        link.request(method, path, body, headers)
        response = link.getresponse()
        return response.status, response.read()


def refusal_in(answer):
    return answer[0], json.loads(answer[1])["error"]["code"]


class _Relay(BaseHTTPRequestHandler):
    def answer(self):
        relay, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        relay.seen.append((self.command, self.path, body))
        number = sum(method == "POST" for method, *_ in relay.seen)

        def forward():
            return ask(relay.target, self.command, self.path, body)

        answer = relay.meddle(number, forward) if self.command == "POST" else forward()
        if answer:
            self.send_response_only(answer[0])
            for name, value in ({"Content-Length": len(answer[1])} | dict(answer[2:])).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer[1])

    do_GET = do_PUT = do_POST = do_DELETE = answer


@contextmanager
def relay_to(target, meddle=lambda number, forward: forward()):
    """For the nth update request, `meddle` gives a status, a body and any headers; or None, to hang up."""
    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay)
    relay.daemon_threads = True
    relay.handle_error = lambda *_: None
    relay.target = target
    relay.meddle = meddle
    relay.seen = []
    relay.url = f"http://127.0.0.1:{relay.server_address[1]}"
    with relay, _in_thread(lambda: relay.serve_forever(0.005), relay.shutdown):
        yield relay


def recorded(settings, url, iterations):
    """The bodies that a run sends: its setup, and its updates."""
    with relay_to(url) as relay, rollick.Trainer(settings | {"learner.url": relay.url}) as trainer:
        for _ in range(iterations):
            trainer.step()
    (setup,), updates = ([body for method, _, body in relay.seen if method == own] for own in ("PUT", "POST"))
    return setup, updates
