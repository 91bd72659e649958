"""The public names, and algorithms and envs from outside."""

import pytest

import rollick
from rollick import extend
from rollick.algos.registry import ALGORITHMS
from rollick.config.presets import ADDED
from rollick.envs.make import ENVS
from support.run_plugins import Levers, Tally
from support.run_tools import assert_same_results, resume


@pytest.fixture(autouse=True)
def _own_registries(monkeypatch):
    for registry in (ALGORITHMS, ENVS, ADDED):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


def train(iterations, algo="tally", env="levers", **settings):
    config = {"env": {"id": env, "count": 4}, "algo": {"name": algo, **settings}, "stop.iterations": iterations}
    return rollick.train(config, quiet=True)


def by_call(_folder, _monkeypatch):
    extend.register_algorithm("tally", Tally)
    extend.register_env("levers", Levers)
    return {}


def by_entry_point(folder, monkeypatch):
    package = folder / "site" / "plugins-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: plugins\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[rollick.algorithms]\ntally = support.run_plugins:Tally\n[rollick.envs]\nlevers = support.run_plugins:Levers\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    return {}


def by_import_name(_folder, _monkeypatch):
    return {"algo": "support.run_plugins:Tally", "env": "support.run_plugins:Levers"}


@pytest.mark.parametrize("provide", [by_call, by_entry_point, by_import_name])
def test_an_algorithm_and_an_env_from_outside_train_resume_load_and_evaluate(provide, tmp_path, monkeypatch):
    names = provide(tmp_path, monkeypatch)
    run = resume(train(3, **names, rate=0.5), 8)
    assert (run.resume, run.backend, run.metrics["learn/batches"], run.config.algo.rate) == ("exact", "custom", 4, 0.5)
    assert_same_results(run, train(8, **names, rate=0.5))
    assert rollick.load(run).predict([0.0])[0] == 2
    assert rollick.evaluate(run, episodes=3).returns == [5.0] * 3
    with pytest.raises(rollick.InputError, match="no critic"):
        rollick.load(run).value([0.0])


def test_an_algorithms_own_keys_are_checked(tmp_path, monkeypatch):
    by_call(tmp_path, monkeypatch)
    with pytest.raises(rollick.InputError, match=r"algo\.rat\. Did you mean .*rate"):
        train(1, rat=2)
    with pytest.raises(rollick.InputError, match=r"algo\.rollout is 8 in this run"):
        resume(train(1), 2, {"algo.rollout": 4})


def test_a_strangers_algorithm_is_loaded_only_when_trusted(tmp_path, monkeypatch):
    run = train(2, **by_import_name(tmp_path, monkeypatch))
    monkeypatch.setenv("ROLLICK_STATE_DIR", str(tmp_path / "another user"))
    with pytest.raises(rollick.InputError, match="trust-code"):
        rollick.load(run)
    assert rollick.load(run, trust_code=True).version == 1


def test_a_name_that_is_no_algorithm_is_refused():
    extend.register_algorithm("wrong", Levers)
    with pytest.raises(rollick.InputError, match="not a subclass"):
        train(1, "wrong")
    with pytest.raises(rollick.InputError, match="without a colon"):
        extend.register_algorithm("my:tally", Tally)


def test_the_public_names_are_these():
    verbs = {"train", "resume", "load", "evaluate", "export", "report", "check", "tune", "convert", "import_model"}
    types = {"Callback", "Check", "Config", "Episode", "Evaluation", "Export", "Report", "Run", "Step", "Trainer"}
    types |= {"Conversion", "Sweep"}
    errors = {"InputError", "RollickError", "RollickWarning", "RunError"}
    assert set(rollick.__all__) == set(dir(rollick)) == verbs | types | errors | {"extend", "__version__"}
    for name in verbs | types | errors:
        assert getattr(rollick, name).__name__ == name
    assert all(callable(getattr(extend, name)) for name in extend.__all__)
    assert not hasattr(rollick, "tarin")


def test_registered_presets_lie_under_the_overrides_and_go_by_algorithm():
    extend.register_presets("CartPole-v1", {"ppo": {"algo.gamma": 0.5, "algo": {"epochs": 2}, "stop.steps": 77}})
    with rollick.Trainer("CartPole-v1", {"algo.epochs": 3}) as trainer:
        assert (trainer.config.algo.gamma, trainer.config.algo.epochs, trainer.config.stop.steps) == (0.5, 3, 77)
    with rollick.Trainer("CartPole-v1", {"algo": "dqn"}) as trainer:
        assert trainer.config.algo.n_step == 10
    with pytest.raises(rollick.InputError, match="must map algorithms"):
        extend.register_presets("CartPole-v1", {"algo.lr": 0.1})
