"""What a server refuses, and that it goes on serving."""

import inspect
import json
import re
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import safetensors.numpy

import rollick
from rollick.algos.sac import SACConfig
from rollick.algos.td3 import TD3Config
from rollick.cli.serve_learner import serve_learner
from rollick.remote_learner import client, messages
from rollick.remote_learner.app import LearnerApp
from rollick.remote_learner.config import LearnerConfig
from rollick.remote_learner.connection import Connection
from rollick.remote_learner.errors import STATUSES
from rollick.remote_learner.learner_pool import LearnerPool, PoolSettings
from rollick.remote_learner.server import Server
from support import network_modules
from support.command import TESTS, call_command
from support.remote_runs import APEX, PPO, learned, train, write_steps
from support.remote_servers import TOKEN, ask, recorded, refusal_in, relay_to, server_thread
from support.run_tools import resume
from support.storage_tools import wait_until

LEARNER = "/v1/runs/test/policies/default"
UPDATES = f"{LEARNER}/updates"
MESSAGE_HEADERS = f"Authorization: Bearer {TOKEN}", f"Content-Type: {messages.TENSORS}"
GUIDE = (TESTS.parent / "docs/guides/remote_learner.md").read_text(encoding="utf-8")
PROTOCOL = (TESTS.parent / "docs/reference/learner_protocol.md").read_text(encoding="utf-8")


def changed(body, fields=None, tensors=None):
    message = json.loads(messages.metadata_of(body, "message")) | (fields or {})
    return safetensors.numpy.save(messages.tensors_of(body) | (tensors or {}), {"message": json.dumps(message)})


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60)


def head(*lines):
    return "\r\n".join([f"POST {UPDATES} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def head_only(url, *lines):
    """Sends no body, so an answer shows that none was waited for."""
    with connect(url) as link:
        link.sendall(head(*lines))
        return link.makefile("rb").readline()


def test_a_bad_token_is_refused_before_the_body_is_read(threaded, monkeypatch):
    for token in (None, "wrong", TOKEN[:-1], TOKEN + "é"):
        assert refusal_in(ask(threaded, "GET", "/v1", token=token)) == (401, "unauthorized")
    assert b" 401 " in head_only(threaded, "Content-Length: 1000", "Expect: 100-continue")
    monkeypatch.setenv("ROLLICK_LEARNER_TOKEN", "another-secret")
    with pytest.raises(rollick.InputError, match=r"refuses the token\. Set ROLLICK_LEARNER_TOKEN"):
        train(PPO, 1, threaded)
    assert not Path("runs").exists()


def test_the_token_does_not_go_to_the_server_that_a_strangers_run_names(threaded, monkeypatch):
    with relay_to(threaded) as relay:
        run = train(PPO, 1, relay.url)
        relay.seen.clear()
        monkeypatch.setenv("ROLLICK_STATE_DIR", "another-user")
        with pytest.raises(rollick.InputError, match=r"(?s)learner\.url.*--trust-code"):
            resume(run, 2)
        assert not relay.seen
        assert resume(run, 2, {"learner.url": relay.url}).metrics["remote/requests"] == 1


def test_an_oversized_body_is_refused_before_it_is_read(threaded):
    token = f"Authorization: Bearer {TOKEN}"
    assert b" 413 " in head_only(threaded, token, "Content-Length: 1000001")
    assert b" 411 " in head_only(threaded, token, "Transfer-Encoding: chunked")
    assert b" 400 " in head_only(threaded, token, "Content-Length: -1")
    assert refusal_in(ask(threaded, "POST", UPDATES, bytes(8 * 10**6))) == (413, "too_large")
    with pytest.raises(rollick.InputError, match="--max-body-mb allows 1,000,000"):
        train(PPO | {"net.hidden": [256, 256]}, 1, threaded)


def test_a_wrong_shape_is_refused_and_harms_no_later_update(threaded):
    setup, (first, second) = recorded(PPO, threaded, 2)
    assert ask(threaded, "PUT", LEARNER, setup)[0] == 200
    assert refusal_in(ask(threaded, "POST", UPDATES, second)) == (409, "state_mismatch")
    assert ask(threaded, "POST", UPDATES, first)[0] == 200
    tensors = messages.tensors_of(second)
    for name, wrong in {
        "segment/observation": tensors["segment/observation"][:, :, :3].copy(),
        "segment/reward": tensors["segment/reward"].astype(np.float64),
        "segment/action": tensors["segment/action"] + 2,
        "segment/length": tensors["segment/length"] + 1,
    }.items():
        answer = ask(threaded, "POST", UPDATES, changed(second, tensors={name: wrong}))
        assert refusal_in(answer) == (400, "bad_request") and name.encode() in answer[1]
    _, given = messages.unpack(messages.UpdateReply, ask(threaded, "POST", UPDATES, second)[1])
    assert given["state/weights"].tobytes() == learned(train(PPO, 2))["policy.safetensors"]
    assert refusal_in(ask(threaded, "POST", UPDATES, first)) == (409, "stale_update")
    assert ask(threaded, "DELETE", LEARNER)[0] == 200
    assert refusal_in(ask(threaded, "POST", UPDATES, second)) == (404, "unknown_learner")


def test_any_other_path_or_method_is_not_found(threaded):
    names = f"/v1/runs/{'r' * 65}/policies/p", "/v1/runs/a.b/policies/p", "/v1/runs/%C3%A9/policies/p"
    for method, path in [("GET", "/v2"), ("GET", "/v1/"), ("GET", LEARNER), *(("DELETE", path) for path in names)]:
        assert refusal_in(ask(threaded, method, path)) == (404, "not_found")
        assert refusal_in(ask(threaded, method, path, token=None)) == (401, "unauthorized")


def test_a_setup_imports_nothing_and_allocates_nothing_huge(threaded):
    Path("own.py").write_text(f"open({str(Path('imported').resolve())!r}, 'w').close()")
    own, (setup, _) = f"{Path('own.py').resolve()}:Own", recorded(PPO, threaded, 0)
    message = json.loads(messages.metadata_of(setup, "message"))
    box = message["spaces"]["observation"]
    for section, change, reason in [
        ("algo", {"name": own}, "--allow"),
        ("algo", {"rnd": {"target": {"encoder": own}}}, "--allow"),
        ("net", {"module": own}, "--allow"),
        ("net", {"encoders": {"part": own}}, "--allow"),
        ("net", {"preprocessor": own}, "--allow"),
        ("net", {"hidden": [10**6, 10**6]}, "--max-memory-mb"),
        ("net", {"recurrent": "lstm", "recurrent_size": 10**7}, "--max-memory-mb"),
        ("algo", {"rnd": {"outputs": 10**12}}, "--max-memory-mb"),
        ("algo", {"rollout": 10**12}, "--max-memory-mb"),
        ("algo", {"gama": 1}, "Did you mean gamma"),
        ("spaces", {"observation": box | {"shape": [10**6, 10**6]}}, "the spaces have more"),
        ("spaces", {"observation": box | {"dtype": "U400000000"}}, "no type of numbers"),
    ]:
        status, body = ask(threaded, "PUT", LEARNER, changed(setup, {section: message[section] | change}))
        assert status in (400, 422) and reason.encode() in body, change
    assert not Path("imported").exists()


@pytest.mark.learning
def test_a_network_that_the_operator_allows_learns_the_same():
    name = f"{network_modules.__file__}:Features"
    with server_thread(allowed=[name]) as server:
        assert learned(train(PPO | {"net.encoder": name}, 2, server.url)) == learned(
            train(PPO | {"net.encoder": name}, 2)
        )


def test_without_a_token_it_serves_runs_and_no_web_page(monkeypatch):
    monkeypatch.delenv("ROLLICK_LEARNER_TOKEN")
    with server_thread(token=None) as server:
        assert train(PPO, 1, server.url).metrics["updates"] > 0
        for headers in ({"Origin": "null"}, {"Host": "pages.invalid"}, {"Host": "127.0.0.1.pages.invalid"}):
            assert refusal_in(ask(server.url, "GET", "/v1", token=None, **headers)) == (403, "forbidden")
        as_a_form = {"Content-Type": "text/plain"}
        assert refusal_in(ask(server.url, "POST", UPDATES, b"x", None, **as_a_form)) == (415, "wrong_media_type")


def test_without_a_token_it_listens_on_loopback_only(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it must refuse before it binds"))
    for name in ("0.0.0.0", "::", "", "learner.invalid"):
        with pytest.raises(rollick.InputError, match="needs a token"):
            Server(LearnerApp(LearnerPool(PoolSettings(1, 1)), None, 1, 1), name, 0)


def test_the_command_names_a_port_that_is_taken(threaded):
    done = call_command("serve-learner", "--port", urlsplit(threaded).port, status=2)
    assert "Try another --host or --port" in done.stderr and TOKEN not in done.stderr


def test_a_body_that_never_comes_is_not_waited_for():
    with server_thread(timeout_seconds=0.05, max_body_bytes=100) as server:
        lines = *MESSAGE_HEADERS, "Content-Length: 100"
        assert [head_only(server.url, *lines) for _ in range(3)] == [b""] * 3  # and its room is given back


def test_a_connection_that_never_shows_the_token_is_closed_and_frees_its_place(monkeypatch):
    monkeypatch.setattr("rollick.remote_learner.server._MOST_CONNECTIONS", 1)
    monkeypatch.setattr("rollick.remote_learner.server._FIRST_REQUEST_SECONDS", 0.05)
    with server_thread() as server:
        for sent in (b"", b"GET /v1 HTTP/1.1\r\nHo", b"GET /v1 HTTP/1.1\r\nHost: localhost\r\n\r\n"):
            with connect(server.url) as link, suppress(ConnectionError):
                link.sendall(sent)
                assert b" 200 " not in link.makefile("rb").read()  # which returns once the server hangs up
        monkeypatch.setattr("rollick.remote_learner.server._FIRST_REQUEST_SECONDS", 60)
        with connect(server.url) as first, connect(server.url) as second:
            assert second.recv(1) == b""
            first.sendall(f"GET /v1 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
            assert b" 200 " in first.recv(100)


def test_a_reply_that_is_not_taken_is_dropped_but_an_update_may_take_longer(monkeypatch):
    def slow_update(*_):
        time.sleep(0.2)
        return bytes(3 * 10**7)

    monkeypatch.setattr(LearnerPool, "update", slow_update)
    with server_thread(timeout_seconds=0.05) as server, connect(server.url) as link:
        link.sendall(head(*MESSAGE_HEADERS, "Content-Length: 0"))
        assert b" 200 " in link.recv(100)
        wait_until(lambda: not server._uvicorn.server_state.connections)


@contextmanager
def two_requests_waiting(monkeypatch, **settings):
    """A server with one update in progress and one queued, and the bodies of those that have begun."""
    begun, finish = [], threading.Event()

    def blocked_update(pool, learner_id, body):
        begun.append(body)
        finish.wait()
        return b""

    monkeypatch.setattr(LearnerPool, "update", blocked_update)
    with server_thread(max_body_bytes=9, **settings) as server, ExitStack() as stack:
        stack.callback(finish.set)
        for _ in range(2):
            stack.enter_context(connect(server.url)).sendall(head(*MESSAGE_HEADERS, "Content-Length: 9") + bytes(9))
        wait_until(lambda: begun and server._uvicorn.config.app._free_bytes == 0)
        yield server, begun


def test_bodies_beyond_the_servers_memory_are_told_to_come_again(monkeypatch):
    with two_requests_waiting(monkeypatch, timeout_seconds=0.1) as (server, _):
        assert b" 503 " in head_only(server.url, *MESSAGE_HEADERS, "Content-Length: 9")


def test_a_server_that_stops_begins_no_further_update(monkeypatch):
    with two_requests_waiting(monkeypatch) as (server, begun):
        server.stop()
        wait_until(lambda: not server._uvicorn.server_state.connections)
    assert len(begun) == 1


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1",
        "ftp://127.0.0.1",
        "http://",
        "http://[::1",
        "http://me:hidden@127.0.0.1",
        "http://127.0.0.1?hidden",
    ],
)
def test_a_bad_url_is_refused_and_a_secret_in_it_is_not_shown(url):
    with pytest.raises(rollick.InputError, match=r"learner\.url") as caught:
        rollick.Config(env={"id": "CartPole-v1"}, learner={"url": url})
    assert "hidden" not in str(caught.value)


def test_keys_that_earlier_servers_refuse_are_sent_only_when_in_use(threaded):
    setup, _ = messages.unpack(messages.SetupRequest, recorded(PPO | {"net.layer_norm": True}, threaded, 0)[0])
    newer = {"weight_decay", "layer_norm", "residual_blocks", "critic_hidden"}
    assert newer & {*setup.algo, *setup.net} == {"layer_norm"}


def test_td3s_policy_delay_is_always_sent_and_sacs_only_when_in_use():
    assert client._settings(TD3Config(name="td3"))["policy_delay"] == 2
    assert "policy_delay" not in client._settings(SACConfig(name="sac"))


def test_a_url_that_httpx_cannot_read_is_bad_input():
    with pytest.raises(rollick.InputError, match=r"learner\.url is not a valid address"):
        Connection(LearnerConfig(url="http://127.0.0.256:1"))


def test_a_url_that_ends_with_the_protocols_path_is_explained(threaded):
    with pytest.raises(rollick.InputError, match=r"Leave /v1 out of learner\.url"):
        train(PPO, 1, f"{threaded}/v1")


@pytest.mark.learning
def test_the_pages_list_every_option_metric_and_tensor(threaded):
    write_steps()
    names = {f"--{name.replace('_', '-')}" for name in inspect.signature(serve_learner).parameters}
    names |= train(PPO, 1, threaded).metrics.keys() - train(PPO, 1).metrics.keys()
    assert not {name for name in names if f"`{name}`" not in GUIDE}
    for settings in (PPO | {"data": "steps.csv"}, APEX):
        setup, updates = recorded(settings, threaded, 2)
        sent = (name for body in (setup, *updates) for name in messages.tensors_of(body))
        names = {re.sub(r"^(segment|transitions|(observed|data)/\d+)/", "", name) for name in sent}
        assert not {name for name in names if f"`{name}`" not in PROTOCOL}


def test_the_pages_list_every_key_field_and_code():
    for name, field in LearnerConfig.model_fields.items():
        assert json.loads(re.search(rf"\| `learner\.{name}` \| `(.*?)` \|", GUIDE)[1]) == field.default
    assert all(f"`{name}`" in PROTOCOL for kind in messages.Fields.__subclasses__() for name in kind.model_fields)
    assert all(f"| {status} | `{code}` |" in PROTOCOL for code, status in STATUSES.items())
