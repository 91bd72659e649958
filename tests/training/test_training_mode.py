"""A user's module that relies on training mode is refused by a new run, and by nothing that reopens one."""

from pathlib import Path

import pytest

import rollick
from rollick.networks.custom_modules import NEW_RUN
from support.run_tools import assert_same_results, bits, resume, train

pytestmark = pytest.mark.learning

MODULES = "support.network_modules"


def layers(key, kind, **kwargs):
    return {
        key: {"id": f"{MODULES}:{'WholeWith' if key == 'net.module' else 'With'}", "kwargs": {"kind": kind} | kwargs}
    }


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        ("batch norm", r"BatchNorm1d \(layer\)"),
        ("dropout", r"Dropout \(layer\)"),
        ("recurrent dropout", r"GRU \(layer.inner\)"),
        ("transformer", r"MultiheadAttention \(layer.self_attn\)"),
        ("own dropout", "code that acts only in training mode"),
        ("spectral norm", "code that acts only in training mode"),
    ],
)
def test_it_is_refused_unless_it_is_in_eval_mode(kind, named):
    with pytest.raises(rollick.InputError, match=f"net.encoder: .*With has {named}.*LayerNorm"):
        train(1, layers("net.encoder", kind), out="run")
    assert not Path("run").exists()
    assert train(1, layers("net.encoder", kind, in_eval_mode=True)).metrics["updates"] > 0


@pytest.mark.parametrize(
    ("env", "algo", "key"),
    [
        ("CartPole-v1", "ppo", "net.module"),
        ("CartPole-v1", "ppo", "algo.rnd.target.encoder"),
        ("CartPole-v1", "ppo", "algo.rnd.predictor.encoder"),
        ("CartPole-v1", "impala", "net.encoder"),
        ("CartPole-v1", "dqn", "net.module"),
        ("Pendulum-v1", "sac", "net.encoder"),
        ("support.agent_envs:Signal", "ppo", "policies.sender_0.net.encoder"),
    ],
)
def test_it_is_refused_wherever_a_module_goes(env, algo, key):
    with pytest.raises(rollick.InputError, match=f"{key.removeprefix('policies.sender_0.')}: .* has BatchNorm1d"):
        rollick.Trainer(env, {"algo.name": algo, "workers.count": 0} | layers(key, "batch norm"))


@pytest.mark.parametrize("kind", ["layer norm", "no dropout", "plain transformer"])
def test_the_check_leaves_other_modules_as_they_are(kind, monkeypatch):
    checked = train(1, layers("net.encoder", kind))
    monkeypatch.setattr("rollick.networks.torch.custom.NEW_RUN", type(NEW_RUN)("unset", default=False))
    assert bits(train(1, layers("net.encoder", kind))) == bits(checked)


@pytest.mark.slow
def test_a_stored_run_with_such_a_module_still_opens_in_every_way(monkeypatch):
    settings = layers("net.encoder", "batch norm")
    with monkeypatch.context() as patch:
        patch.setattr("rollick.networks.torch.custom.refuse_training_mode", lambda *_: None)
        run, unbroken = train(1, settings), train(2, settings)
    assert rollick.evaluate(run, episodes=1, quiet=True).episodes == 1
    assert Path(rollick.export(run, "policy.onnx")).is_file()
    assert_same_results(resume(run, 2), unbroken)
