"""examples/sb3_learner.py, as a process of its own."""

import ast
import functools
import shutil
from pathlib import Path

import pytest

import rollick
from rollick.remote_learner import messages
from rollick.runs import trees
from support.remote_runs import PPO, learned, train
from support.remote_servers import SB3, ask, recorded, refusal_in, relay_to, server_process
from support.run_tools import resume

pytestmark = pytest.mark.process


@pytest.fixture(scope="module")
def sb3():
    with server_process(SB3) as process:
        yield process.url


def test_it_does_not_import_rollick():
    nodes = ast.walk(ast.parse(Path(SB3[1]).read_text(encoding="utf-8")))
    assert not any("rollick" in ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))


def test_it_learns_cartpole(sb3):
    until = {"eval": {"every_steps": 5000, "episodes": 100}, "stop.metric": {"eval/reward_mean": 475}}
    run = rollick.train("CartPole-v1", until | {"learner.url": sb3, "stop.steps": 100_000, "threads": 1}, quiet=True)
    assert run.history[0]["eval/reward_mean"] < 475 <= run.metrics["eval/reward_mean"]
    assert "learn/approx_kl" in run.metrics and run.metrics["updates"] > 0


def test_its_policy_is_the_one_that_acted(sb3):
    """With one step for each batch, the loss is measured before any weight has moved."""
    once = {"algo.epochs": 1, "algo.minibatch": 1000}
    for env in ("CartPole-v1", "Pendulum-v1"):
        assert all(line["learn/approx_kl"] < 1e-7 for line in train(PPO | once | {"env": env}, 3, sb3).history)


def test_a_resume_gets_its_optimiser_back(sb3):
    run, unbroken = resume(train(PPO, 2, sb3), 4), train(PPO, 4, sb3)
    assert learned(run) == learned(unbroken)
    assert trees.unpack(learned(run)["learner.safetensors"])["server_optimiser"]["format"] == "sb3-ppo-adam-1"


def test_a_run_can_change_between_it_and_rollicks_learner(sb3, threaded):
    with pytest.warns(rollick.RollickWarning, match="now takes sb3-ppo-adam-1"):
        run = resume(train(PPO, 1), 2, {"learner.url": sb3})
    copy = shutil.copytree(run.path, "copy")
    with pytest.warns(rollick.RollickWarning, match="now takes rollick-1"):
        remote = resume(run, 3, {"learner.url": threaded})
    with pytest.warns(rollick.RollickWarning, match="now takes rollick-1"):
        here = resume(copy, 3, {"learner.url": None})
    assert learned(here) == learned(remote)


def test_weights_that_a_server_writes_in_its_own_way_are_not_sent_back(sb3):
    hashes = []

    def rewrite(number, forward):
        if (answer := forward())[0] != 200:
            return answer
        reply, tensors = messages.unpack(messages.UpdateReply, answer[1])
        state = messages.PackedState.read(tensors)
        state = state._replace(weights=trees.pack_arrays(trees.unpack_arrays(state.weights), {"format": "pt"}))
        hashes.append(state.hash())
        return 200, messages.pack(reply.model_copy(update={"state_hash": state.hash()}), state.tensors())

    with relay_to(sb3, rewrite) as relay:
        run = train(PPO, 2, relay.url)
    _, second, resent = (
        messages.unpack(messages.UpdateRequest, body) for kind, _, body in relay.seen if kind == "POST"
    )
    assert second[0].state_hash == hashes[0] and "state/weights" not in second[1]
    # The server behind the relay holds other bytes, so this is also a mismatch, and its repair.
    assert resent[0] == second[0] and "state/weights" in resent[1]
    assert learned(run) == learned(train(PPO, 2, sb3))


def test_it_takes_the_protocols_steps_as_rollicks_server_does(sb3, threaded):
    for url in (sb3, threaded):
        setup, (first, second) = recorded(PPO, url, 2)
        request, tensors = messages.unpack(messages.UpdateRequest, first)
        misnamed = messages.pack(request.model_copy(update={"state_hash": "0" * 64}), tensors)
        misshapen = messages.pack(request, tensors | {"segment/observation": tensors["segment/observation"][..., 1:]})
        post = functools.partial(ask, url, "POST", "/v1/runs/test/policies/default/updates")
        assert refusal_in(post(first)) == (404, "unknown_learner")
        assert ask(url, "PUT", "/v1/runs/test/policies/default", setup)[0] == 200
        assert refusal_in(post(misnamed)) == refusal_in(post(misshapen)) == (400, "bad_request")
        assert (answer := post(first))[0] == 200 and post(first) == answer
        unknown = messages.pack(request.model_copy(update={"update": 2}), messages.tensors_of(second))
        assert refusal_in(post(unknown)) == (409, "state_mismatch")
        assert post(second)[0] == 200
        assert refusal_in(post(first)) == (409, "stale_update")


def test_it_refuses_what_it_cannot_do_before_training(sb3):
    assert refusal_in(ask(sb3, "GET", "/v1", token="wrong")) == (401, "unauthorized")
    with pytest.raises(rollick.InputError, match=r"does not take net\.shared=True"):
        train(PPO | {"net.shared": True}, 1, sb3)
    assert not Path("runs").exists()


def test_it_refuses_by_name_each_setting_that_it_lacks_or_has_never_heard_of(sb3):
    request, _ = messages.unpack(messages.SetupRequest, recorded(PPO, sb3, 0)[0])

    def set_up(section, key, value):
        changed = request.model_copy(update={section: getattr(request, section) | {key: value}})
        return ask(sb3, "PUT", "/v1/runs/test/policies/default", messages.pack(changed, {}))

    for section, key, value in [
        ("algo", "name", "td3"),
        ("algo", "weight_decay", 0.01),
        ("algo", "lr", {"schedule": "adaptive", "start": 0.001}),
        ("algo", "clip", {"schedule": "sawtooth"}),
        ("net", "layer_norm", True),
        ("net", "residual_blocks", 2),
        ("net", "critic_hidden", []),
        ("net", "activation", "gelu"),
        ("net", "precision", "bf16"),
    ]:
        answer = set_up(section, key, value)
        assert refusal_in(answer) == (422, "unsupported") and f"{section}.{key}=".encode() in answer[1]
    assert all(set_up("net", "a_later_key", off)[0] == 200 for off in (None, False, 0.0))


@pytest.mark.parametrize(
    "lr",
    [
        {"schedule": "cosine", "start": 1e-3, "end": 0, "steps": 100},
        {"schedule": "piecewise", "points": [[10, 1e-3], [70, 5e-4], [100, 0]]},
    ],
    ids=["cosine", "piecewise"],
)
def test_its_learning_rate_follows_a_schedule_as_rollicks_does(sb3, lr):
    rates = [line["learn/learning_rate"] for line in train(PPO | {"algo.lr": lr}, 5, sb3).history]
    assert rates == pytest.approx([line["learn/lr"] for line in train(PPO | {"algo.lr": lr}, 5).history])
