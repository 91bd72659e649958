"""What a server refuses, and that it goes on serving."""

import inspect
import json
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import safetensors.numpy

import rollick
from rollick.cli.serve_learner import serve_learner
from rollick.remote_learner import messages
from rollick.remote_learner.config import LearnerConfig
from rollick.remote_learner.errors import STATUSES
from rollick.remote_learner.learner_pool import LearnerPool, PoolSettings
from rollick.remote_learner.server import Server
from support import network_modules
from support.command import TESTS, call_command
from support.remote_runs import APEX, PPO, learned, train, write_steps
from support.remote_servers import TOKEN, ask, recorded, refusal_in, relay_to, server_thread
from support.run_tools import resume

LEARNER = "/v1/runs/test/policies/default"
UPDATES = f"{LEARNER}/updates"
PAGE = (TESTS.parent / "docs/reference/remote_learner.md").read_text(encoding="utf-8")


def changed(body, fields=None, tensors=None):
    message = json.loads(messages.metadata_of(body, "message")) | (fields or {})
    return safetensors.numpy.save(messages.tensors_of(body) | (tensors or {}), {"message": json.dumps(message)})


def head_only(url, *lines):
    """Sends no body, so an answer shows that none was waited for."""
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as link:
        link.sendall("\r\n".join([f"POST {UPDATES} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode())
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
    assert refusal_in(ask(threaded, "GET", "/v2")) == (404, "not_found")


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
    monkeypatch.setattr(Server, "server_bind", lambda _: pytest.fail("it must refuse before it binds"))
    for name in ("0.0.0.0", "::", "", "learner.invalid"):
        with pytest.raises(rollick.InputError, match="needs a token"):
            Server((name, 0), LearnerPool(PoolSettings(1, 1)), None, 1, 1)


def test_the_command_names_a_port_that_is_taken(threaded):
    done = call_command("serve-learner", "--port", urlsplit(threaded).port, status=2)
    assert "Try another --host or --port" in done.stderr and TOKEN not in done.stderr


def test_a_body_that_never_comes_is_not_waited_for():
    with server_thread(timeout_seconds=0.05, max_body_bytes=100) as server:
        lines = f"Authorization: Bearer {TOKEN}", f"Content-Type: {messages.TENSORS}", "Content-Length: 100"
        assert [head_only(server.url, *lines) for _ in range(3)] == [b""] * 3  # and its room is given back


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


def test_a_url_that_ends_with_the_protocols_path_gets_its_mend(threaded):
    with pytest.raises(rollick.InputError, match=r"Leave /v1 out of learner\.url"):
        train(PPO, 1, f"{threaded}/v1")


@pytest.mark.learning
def test_the_page_lists_every_option_metric_and_tensor(threaded):
    write_steps()
    names = {f"--{name.replace('_', '-')}" for name in inspect.signature(serve_learner).parameters}
    names |= train(PPO, 1, threaded).metrics.keys() - train(PPO, 1).metrics.keys()
    for settings in (PPO | {"data": "steps.csv"}, APEX):
        setup, updates = recorded(settings, threaded, 2)
        sent = (name for body in (setup, *updates) for name in messages.tensors_of(body))
        names |= {re.sub(r"^(segment|transitions|(observed|data)/\d+)/", "", name) for name in sent}
    assert not {name for name in names if f"`{name}`" not in PAGE}


def test_the_page_lists_every_key_field_and_code():
    for name, field in LearnerConfig.model_fields.items():
        assert json.loads(re.search(rf"^\| `learner\.{name}` \| `(.*?)` \|", PAGE, re.MULTILINE)[1]) == field.default
    assert all(f"`{name}`" in PAGE for kind in messages.Fields.__subclasses__() for name in kind.model_fields)
    assert all(re.search(rf"^\| {status} \| [^|]*`{code}`", PAGE, re.MULTILINE) for code, status in STATUSES.items())
