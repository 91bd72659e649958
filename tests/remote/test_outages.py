"""Servers that die, hang, lose replies, stay away or talk nonsense."""

import json
import os
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import rollick
from rollick.base.errors import Diverged
from rollick.remote_learner import messages, session
from rollick.runs import trees
from support import agent_envs
from support.remote_runs import APEX, DQN, IMPALA, OFFLINE, PPO, assert_same_learning, learned, train, write_steps
from support.remote_servers import SERVE, TOKEN, relay_to, server_process, server_thread
from support.run_tools import manifest, record, resume, snapshot

IMPATIENT = {"learner.retry_seconds": 0.1}


def the_run():
    (path,) = Path("runs").iterdir()
    return path


@pytest.mark.process
def test_a_server_that_is_killed_between_applying_and_replying_changes_nothing():
    with ExitStack() as stack:
        doomed = stack.enter_context(server_process([sys.executable, "-m", "support.remote_doomed", "serve-learner"]))

        def replace():
            if doomed.wait() == -signal.SIGKILL and not finished:
                stack.enter_context(server_process(SERVE, port=urlsplit(doomed.url).port))

        finished, watcher = False, threading.Thread(target=replace)
        watcher.start()
        try:
            run = train(PPO, 5, doomed.url)
        finally:
            finished = True
            doomed.kill()
            watcher.join()
    assert [line["remote/retries"] > 0 for line in run.history] == [False, False, True, False, False]
    assert_same_learning(run, train(PPO, 5))


@pytest.mark.parametrize("settings", [PPO, IMPALA, APEX], ids=["ppo", "impala", "apex"])
@pytest.mark.learning
def test_lost_cut_and_late_replies_apply_nothing_twice(settings, threaded):
    answers = []

    def meddle(number, forward):
        answers.append(answer := forward())
        faults = {2: None, 3: (200, answer[1][:100], ("Content-Length", len(answer[1]))), 4: (503, b"")}
        return faults.get(number, answer)

    with relay_to(threaded, meddle) as relay:
        run = train(settings, 4, relay.url)
    assert answers[1] == answers[2] == answers[3] == answers[4] != answers[5]
    assert_same_learning(run, train(settings, 4))


@pytest.mark.learning
def test_a_server_that_hangs_is_asked_again(threaded):
    release = threading.Event()

    def meddle(number, forward):
        return release.wait() and None if number == 1 else forward()

    reference = train(PPO, 1)
    with relay_to(threaded, meddle) as relay:
        run = train(PPO | {"learner.timeout_seconds": 0.5}, 1, relay.url)
        release.set()
    assert run.metrics["remote/retries"] >= 1 and run.metrics["time/retry"] >= 0.5
    assert_same_learning(run, reference)


@pytest.mark.parametrize(
    ("settings", "answered"),
    [
        (PPO | {"env": f"{agent_envs.__file__}:Signal"}, 5),  # one policy has learned in the third iteration
        (DQN | {"algo.replay.prioritized": True, "algo.normalize_observations": True}, 8),
        (IMPALA, 5),  # one batch of the third iteration has been learned from
        (OFFLINE | {"algo.name": "bc"}, 2),
    ],
    ids=["two policies", "prioritised", "impala", "bc"],
)
@pytest.mark.learning
def test_a_server_that_stays_down_leaves_the_last_whole_iteration(settings, answered, threaded):
    write_steps()
    with (
        relay_to(threaded, lambda number, forward: forward() if number <= answered else None) as relay,
        pytest.raises(rollick.RunError, match=r"(?s)has not answered for learner\.retry_seconds.*rollick resume"),
    ):
        train(settings | IMPATIENT, 9, relay.url)
    (checkpoint,) = (run := the_run()).glob("checkpoints/*")
    reference = train(settings, 2)
    assert learned(checkpoint) == learned(reference) and manifest(checkpoint)["steps"] == reference.metrics["steps"]
    resumed = resume(run, 4, {"learner.url": None})
    assert [line["iteration"] for line in resumed.history] == [1, 2, 3, 4]
    assert "data.path" not in settings or learned(resumed) == learned(train(settings, 4))


@pytest.mark.parametrize("hangs", [False, True])
@pytest.mark.learning
def test_ctrl_c_ends_the_wait_with_a_checkpoint(hangs, threaded, monkeypatch):
    monkeypatch.setattr(session, "_LEAST_GRACE_SECONDS", 0.1)
    release = threading.Event()

    def meddle(number, forward):
        if number <= 2:
            return forward()
        if number == (3 if hangs else 4):
            os.kill(os.getpid(), signal.SIGINT)
        return release.wait(hangs * 600) and None

    with relay_to(threaded, meddle) as relay:
        with pytest.raises(KeyboardInterrupt):
            train(PPO | {"learner.retry_seconds": 5}, 9, relay.url)
        release.set()
    assert record(the_run())["status"] == "interrupted"
    assert learned(*the_run().glob("checkpoints/*")) == learned(train(PPO, 2))


def test_divergence_on_the_server_is_divergence_here(threaded):
    with pytest.raises(Diverged, match=r"Learning diverged.*Lower algo\.lr"):
        train(PPO | {"algo.lr": 1e30, "net.activation": "relu"}, 5, threaded)


def test_no_server_at_the_start_is_bad_input_and_leaves_no_folder():
    with server_thread() as server:
        pass
    with pytest.raises(rollick.InputError, match="rollick serve-learner"):
        train(PPO | IMPATIENT, 1, server.url)
    assert not Path("runs").exists()


def test_the_token_goes_to_no_proxy_and_follows_no_redirect(threaded, monkeypatch):
    with relay_to(threaded) as bystander:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, bystander.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with (
            relay_to(threaded, lambda *_: (307, b"", ("Location", bystander.url))) as relay,
            pytest.raises(rollick.RunError, match="no redirect is followed"),
        ):
            train(PPO, 1, relay.url)
    assert not bystander.seen


def _altered(change):
    def answer(forward):
        reply, tensors = messages.unpack(messages.UpdateReply, forward()[1])
        state = change(messages.PackedState.read(tensors))
        return 200, messages.pack(reply.model_copy(update={"state_hash": state.hash()}), state.tensors())

    return answer


def _narrower(state):
    weights = trees.unpack_arrays(state.weights)
    return state._replace(weights=trees.pack_arrays(weights | {"actor.0.weight": weights["actor.0.weight"][1:]}))


CHUNKED_MEGABYTES = b"%x\r\n%s\r\n" % (10**6, bytes(10**6)) * 2
NONSENSE = {
    "no safetensors file": lambda forward: (200, b"<html>Welcome</html>"),
    "not the hash": lambda forward: (200, forward()[1][:-1] + b"?"),
    r"actor\.0\.weight is float32 \[7, 4\]": _altered(_narrower),
    "does not fit this run": _altered(lambda state: state._replace(optimiser=trees.pack({}))),
    "max_reply_mb": lambda forward: (200, b"", ("Content-Length", 10**12)),
    r"exceeds learner\.max_reply_mb, 1\.": lambda forward: (200, CHUNKED_MEGABYTES, ("Transfer-Encoding", "chunked")),
    "saw <token>": lambda forward: (500, json.dumps({"error": {"code": "x", "message": f"saw {TOKEN}"}}).encode()),
}


@pytest.mark.parametrize("message", NONSENSE)
def test_a_reply_that_makes_no_sense_ends_the_run_by_name(message, threaded):
    with (
        relay_to(threaded, lambda _, forward: NONSENSE[message](forward)) as relay,
        pytest.raises(rollick.RunError, match=message),
    ):
        train(PPO | {"learner.max_reply_mb": 1}, 1, relay.url)
    assert not any(TOKEN.encode() in content for content in snapshot("runs").values())
