"""Batched simulators: each interface's meaning, through the kernels and with the data on the env's device."""

import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import rollick
from rollick.base.errors import InputError, RollickWarning, RunError
from support import tensor_envs as envs
from support.command import call_command
from support.devices import DEVICES, GPU
from support.run_tools import TINY, assert_same_results, bits, logged, resume, saved_iterations, train

PROBE = {"algo.gamma": envs.GAMMA, "algo.rollout": 8, "algo.minibatch": 256, "algo.lr": 0.02, "net.hidden": []}
ON_DEVICE = {"net.backend": "torch"}
PATHS = pytest.mark.parametrize("path", [{}, ON_DEVICE], ids=["kernels", "on_device"])


def jax_envs():
    pytest.importorskip("jax")
    from support import jax_envs

    return jax_envs


STYLES = {
    "isaac_lab": (lambda: envs.IsaacLab(envs.TimeOut()), envs.VALUE_WITHOUT_FINAL),
    "isaac_lab_with_final": (lambda: envs.IsaacLab(envs.TimeOut(), keeps_final=True), envs.VALUE_WITH_FINAL),
    "mjlab": (lambda: envs.Mjlab(envs.TimeOut()), envs.VALUE_WITHOUT_FINAL),
    "mani_skill": (lambda: envs.ManiSkill(envs.TimeOut()), envs.VALUE_WITH_FINAL),
    "rsl_rl": (lambda: envs.RslRl(envs.TimeOut()), envs.VALUE_WITHOUT_FINAL),
    "genesis": (lambda: envs.Genesis(envs.TimeOut()), envs.VALUE_WITHOUT_FINAL),
    "gymnax": (lambda: (jax_envs().Gymnax(), jax_envs().Params()), envs.VALUE_WITH_FINAL),
    "old_gymnax": (lambda: jax_envs().OldGymnax(), envs.VALUE_WITHOUT_FINAL),
    "brax": (lambda: jax_envs().Brax(), envs.VALUE_WITHOUT_FINAL),
    "brax_with_keys": (lambda: jax_envs().VmapWrapper(jax_envs().Brax()), envs.VALUE_WITHOUT_FINAL),
    "brax_batch": (lambda: jax_envs().VmapWrapper(jax_envs().Brax(), 48), envs.VALUE_WITHOUT_FINAL),
}


@pytest.fixture(autouse=True)
def _no_earlier_simulators():
    envs.built.clear()


def values_of(run):
    policy = rollick.load(run)
    return [policy.value(envs.observation_for(policy, state)) for state in (envs.TIMING_OUT, envs.ENDING)]


@pytest.mark.learning
@PATHS
@pytest.mark.parametrize("style", STYLES)
def test_a_time_out_bootstraps_and_never_from_the_next_episode(style, path):
    make, expected = STYLES[style]
    run = train(30, PROBE | path | {"env.count": 64, "algo.epochs": 4}, make)
    assert values_of(run) == pytest.approx([expected, envs.VALUE_OF_ENDING], abs=0.1)
    assert len(envs.built) <= 1


@pytest.mark.learning
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("keeps_final", [False, True])
@pytest.mark.parametrize("algo", ["dqn", "td3", "sac"])
def test_a_replay_buffer_on_the_device_has_the_same_values(algo, keeps_final, device):
    settings = {
        "name": algo,
        "gamma": envs.GAMMA,
        "rollout": 4,
        "minibatch": 32,
        "lr": 0.02,
        "warmup": 100,
        "n_step": 3,
    }
    settings |= {"updates_per_step": 0.1, "tau": 0.2, "reward": {"scale": 1}, "replay": {"size": 700}}
    settings |= {"temperature": 1e-6, "temperature_lr": 0} if algo == "sac" else {}
    run = rollick.train(
        lambda: envs.IsaacLab(envs.TimeOut(32, device, discrete=algo == "dqn"), keeps_final),
        {"algo": settings, "net.hidden": [], "stop.iterations": 30, **ON_DEVICE},
        quiet=True,
    )
    expected = envs.VALUE_WITH_FINAL if keeps_final else envs.VALUE_WITHOUT_FINAL
    assert values_of(run) == pytest.approx([expected, envs.VALUE_OF_ENDING], abs=0.15)


@pytest.mark.learning
@PATHS
@pytest.mark.parametrize("style", [envs.IsaacLab, envs.Mjlab, envs.RslRl, envs.Genesis])
def test_only_the_critic_sees_the_other_groups(style, path):
    policy = rollick.load(train(15, PROBE | path, lambda: style(envs.Secret())))
    [seen] = policy.spaces.observation.keys() - {"critic"}
    blank = {seen: np.zeros(2, np.float32)}
    signs = [blank | {"critic": np.array([sign], np.float32)} for sign in (-1, 1)]
    assert [policy.value(observation) for observation in signs] == pytest.approx([-1, 1], abs=0.15)
    assert policy.predict(signs[0])[0] == policy.predict(signs[1])[0] == policy.predict(blank)[0]


@pytest.mark.parametrize(
    "settings", [{"net.shared": True}, {"algo": {"name": "dqn", "warmup": 0, "updates_per_step": 0.01}}]
)
def test_a_network_that_acts_by_its_critics_layers_sees_no_other_group(settings):
    run = rollick.train(
        lambda: envs.IsaacLab(envs.Secret(8, discrete=True)), {"stop.iterations": 1, **settings}, quiet=True
    )
    policy = rollick.load(run)
    signs = [{"policy": np.ones(2, np.float32), "critic": np.array([sign], np.float32)} for sign in (-1, 1)]
    assert policy.value(signs[0]) == policy.value(signs[1]) and policy.net.ignore == ["critic"]


@PATHS
@pytest.mark.parametrize("style", [envs.IsaacLab, envs.RslRl, envs.Genesis])
def test_the_log_becomes_metrics(style, path):
    metrics = train(2, path, lambda: style(envs.Homing())).metrics
    assert (metrics["env/level"], metrics["env/ratio"]) == (3, 0.25) and 0.5 < metrics["env/Distance/mean"] < 2


class Counting(envs.Core):
    """Every episode has seven steps, and earns 1 + 2 + ... + 7."""

    def restart(self, wanted):
        self.put("policy", wanted, self.zeros(2))

    def advance(self, action):
        self.observation["policy"][:, 0] = self.steps
        self.reward.copy_(self.steps)
        self.truncated.copy_(self.steps >= 7)


@PATHS
@pytest.mark.parametrize("style", [envs.IsaacLab, envs.RslRl])
def test_an_evaluation_borrows_the_env_and_the_episodes_that_it_cuts_count_in_no_score(style, path):
    run = train(4, path | {"eval.every_steps": 100, "eval.episodes": 11}, lambda: style(Counting(8)))
    lines = logged(run)
    assert len(envs.built) == 1 and len(lines) == 5
    assert {(line["eval/reward_min"], line["eval/reward_max"]) for line in lines} == {(28, 28)}
    assert (run.metrics["reward_min"], run.metrics["reward_max"], run.metrics["length_mean"]) == (28, 28, 7)


@pytest.mark.learning
@pytest.mark.parametrize("device", DEVICES)
@PATHS
@pytest.mark.parametrize("discrete", [False, True])
def test_it_learns_evaluates_and_exports(discrete, path, device):
    settings = {"env.kwargs": {"device": device, "discrete": discrete}, "algo.minibatch": 256, "algo.lr": 0.02}
    run = train(15, settings | path, "support.tensor_envs:homing")
    assert envs.built[0].is_closed and logged(run)[0]["reward_mean"] < 0.5
    result = rollick.evaluate(run, episodes=100)
    assert result.reward_mean > 4 and result.summary()["info"]["is_near/mean"] > 0.6
    if device == "cpu" and not discrete and path:
        pytest.importorskip("onnxruntime")
        rollick.export(run, "policy.onnx")
        assert Path("policy.onnx").stat().st_size


OFF_POLICY = {"rollout": 4, "minibatch": 16, "warmup": 40, "updates_per_step": 0.125, "replay": {"size": 150}}
ALGORITHMS = {
    "ppo": {"rollout": 4, "minibatch": 16, "epochs": 2},
    **{name: {"name": name, **OFF_POLICY} for name in ("sac", "td3", "dqn")},
}


def homing_run(algo, iterations, settings, device="cpu"):
    kwargs = {"count": 8, "discrete": algo == "dqn", "device": device}
    values = {"algo": ALGORITHMS[algo], "env.kwargs": kwargs, "net.hidden": [8], "stop.iterations": iterations}
    return rollick.train("support.tensor_envs:homing", values | settings, quiet=True)


@pytest.mark.parametrize(
    ("path", "device"), [({}, "cpu"), (ON_DEVICE, "cpu"), pytest.param({}, "cuda", marks=GPU.marks)]
)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_simulator_with_a_state_resumes_exactly(algo, path, device):
    resumed = resume(homing_run(algo, 6, path, device), 9)
    assert resumed.resume == "exact"
    assert_same_results(resumed, homing_run(algo, 9, path, device))


@PATHS
def test_a_jax_env_resumes_exactly_and_is_evaluated_in_a_second_batch(path):
    make = jax_envs().OldGymnax
    resumed = resume(train(2, path | {"eval.every_steps": 64}, make), 3, env=make)
    assert resumed.resume == "exact" and bits(resumed) == bits(train(3, path, make))


@PATHS
def test_any_other_starts_new_episodes(path):
    def make():
        return envs.RslRl(envs.Homing(8))

    with pytest.warns(RollickWarning, match="running episodes cannot be continued"):
        assert resume(train(1, path, make), 2, env=make).resume == "fresh"


@pytest.mark.parametrize(("before", "after"), [("torch", "compiled"), ("compiled", "torch")])
def test_the_replay_buffer_moves_between_the_host_and_the_device(before, after):
    with rollick.Trainer.restore(run := homing_run("sac", 6, {"net.backend": before})) as trainer:
        stored = [make() for make in trainer.parts.policy_trainer.buffer.pieces().values()]
    with rollick.Trainer.restore(run, {"net.backend": after}) as trainer:
        np.testing.assert_equal([make() for make in trainer.parts.policy_trainer.buffer.pieces().values()], stored)
        assert len(stored[0]["last"]) == 150 and trainer.step()["updates"] == run.metrics["updates"] + 4


class Failing(envs.Homing):
    ticks = 0

    def advance(self, action):
        super().advance(action)
        self.ticks += 1
        if self.ticks > 30:
            self.observation["policy"][5, 1] = math.inf


@PATHS
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_value_that_is_not_finite_is_named_and_not_learned_from(algo, path):
    settings = {"algo": ALGORITHMS[algo], "net.hidden": [8], "stop.iterations": 20} | path
    with rollick.Trainer(lambda: envs.IsaacLab(Failing(8)), settings, out="run") as trainer:
        with pytest.raises(RunError, match=r"from env 5.*observation \(value 1 of it\) is inf"):
            while True:
                weights, iteration = trainer.policy.weights(), trainer.metrics["iteration"]
                trainer.step()
        if algo == "ppo":
            for name, array in trainer.policy.weights().items():
                np.testing.assert_allclose(array, weights[name], atol=1e-6)
    assert saved_iterations("run") == [iteration]
    assert resume("run", 20, env=lambda: envs.IsaacLab(envs.Homing(8))).metrics["iteration"] == 20


class Stuck(Counting):
    def reset(self, wanted=None):
        """Only its first is done."""
        if wanted is None:
            super().reset()


def with_results(change):
    class Changed(envs.IsaacLab):
        def step(self, action):
            return change(*super().step(action))

    return lambda: Changed(envs.Homing(8))


@PATHS
@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda: envs.IsaacLab(Stuck(8)), {}, "does not seem to reset itself"),
        (
            with_results(lambda *results: results[1:]),
            {},
            r"where \(observation, reward, terminated, truncated, extras\)",
        ),
        (with_results(lambda seen, reward, *rest: (seen, reward[:3], *rest)), {}, r"reward is a tensor of shape \[3\]"),
        (with_results(lambda seen, *rest: ({}, *rest)), {}, "is now missing"),
        (with_results(lambda seen, *rest: ({"policy": seen["policy"].T}, *rest)), {}, r"where \[8, 2\] was expected"),
        (envs.homing, {"env.max_episode_steps": 5}, "env.max_episode_steps does not apply"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {"env.backend": "tensor"}, "is no tensor env"),
        (lambda: gymnasium.wrappers.TimeLimit(envs.homing(), 9), {}, "TimeLimit cannot count"),
        (lambda: jax_envs().BareBrax(), {}, "does not end and restart"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(make, settings, message, path):
    with pytest.raises(InputError, match=message):
        train(4, settings | path, make)


@pytest.mark.process
def test_workers_are_refused():
    with pytest.raises(InputError, match=r"Set workers\.count=0"):
        train(1, {"workers.count": 1}, "support.tensor_envs:homing")


def test_the_command_builds_it_once_and_says_where_its_data_lies():
    words = ["support.tensor_envs:homing", "stop.steps=5000", "algo.rollout=32", "algo.epochs=1", "net.backend=torch"]
    done = call_command("train", *words)
    assert len(envs.built) == 1 and "the env is on cpu; its steps stay there" in done.stdout + done.stderr


@pytest.mark.parametrize(("algo", "gradient_steps"), [("ppo", 60), ("dqn", 16)])
def test_the_defaults_follow_the_size_of_the_simulator(algo, gradient_steps):
    settings = {"algo": {"name": algo, "gamma": 0.9}, "net.hidden": [8], "stop.iterations": 3, **ON_DEVICE}
    run = rollick.train(lambda: envs.homing(count=300, discrete=True), settings, quiet=True)
    config, [simulator] = run.config, envs.built
    assert (config.env.count, config.algo.gamma, config.net.hidden, simulator.is_closed) == (300, 0.9, [8], True)
    assert run.metrics["updates"] == gradient_steps and config.algo.minibatch in (1800, 2048)


@pytest.mark.process
@pytest.mark.slow
def test_several_learners_share_that_preset():
    settings = {"env.kwargs.count": 256, "learners.count": 2, "stop.iterations": 1, "net.hidden": [8]}
    run = rollick.train("support.tensor_envs:homing", settings | ON_DEVICE, quiet=True)
    assert (run.metrics["updates"], run.metrics["steps"], len(envs.built)) == (20, 2 * 2 * 24 * 256, 1)


def test_schedules_go_by_the_simulators_size_without_the_preset_too():
    falling = {"schedule": "linear", "start": 1e-3, "end": 0}
    settings = {"preset": "none", "algo": {"lr": falling, "rollout": 1000}, "stop.iterations": 99}
    with rollick.Trainer(lambda: envs.homing(count=40), settings) as trainer:
        assert trainer.parts.learner.config.lr.steps == 100 * 40 * 1000


def test_an_ordinary_env_with_some_of_their_attributes_is_left_as_it_is():
    def make():
        env = gymnasium.make("CartPole-v1").unwrapped
        env.default_params, env.num_envs, env.single_action_space = {}, 1, env.action_space
        return env

    with rollick.Trainer(make) as trainer:
        assert trainer.parts.env.backend == "gymnasium"


class Terrains(Counting):
    """The second half of the envs earn 7 an episode by the action that they observe, and the first half nothing."""

    def restart(self, wanted):
        self.put("policy", wanted, torch.eye(2)[torch.arange(self.count) * 2 // self.count])

    def advance(self, action):
        self.reward.copy_(self.observation["policy"][:, 1] * (action[:, 0] > 0))
        self.truncated.copy_(self.steps >= 7)
        self.log = {}


def test_an_evaluation_is_spread_over_the_batch_and_each_env_gets_its_own_action():
    def act(observation):
        return np.array([observation["policy"][1] - 0.5], np.float32)

    result = rollick.evaluate(lambda: envs.IsaacLab(Terrains(400)), policy=act, episodes=20, quiet=True)
    assert (
        result.reward_mean == pytest.approx(3.5, abs=0.4)
        and result.summary()["info"]["is_near/mean"] * 7 == result.reward_mean
    )


@PATHS
def test_the_latest_episodes_are_spread_over_the_batch(path):
    settings = {"net.log_std_init": -5, "algo.rollout": 7, "algo.minibatch": 9999, "algo.epochs": 1}

    class Pushed(Terrains):
        def advance(self, action):
            super().advance(action + 1)

    assert train(1, settings | path, lambda: envs.IsaacLab(Pushed(400))).metrics["reward_mean"] == pytest.approx(
        3.5, abs=0.2
    )


def test_evaluations_that_cut_every_episode_are_warned_of():
    with pytest.warns(RollickWarning, match=r"eval\.every_steps well above 56"):
        train(1, {"eval.every_steps": 40}, lambda: envs.IsaacLab(Counting(8)))


def test_the_actor_sees_its_cameras_through_a_cnn():
    core = envs.Secret(4)
    core.observation |= {
        "camera": core.zeros(3, 16, 16),
        "critic_depth": core.zeros(20, 20, 1),
        "scan": core.zeros(8, 20, 20),
    }
    policy = rollick.load(train(1, {"algo.rollout": 4}, lambda: envs.IsaacLab(core)))
    assert policy.net.critic_only == ["critic", "critic_depth", "scan"] and [*policy.net.encoders] == [
        "camera",
        "critic_depth",
    ]


def test_several_checkpoints_are_evaluated_in_one_simulator_which_has_no_pictures():
    run = train(2, {"checkpoint.every_iterations": 1}, "support.tensor_envs:homing")
    results = rollick.evaluate([run, run], quiet=True)
    assert results[0].reward_mean == results[1].reward_mean and [core.is_closed for core in envs.built] == [True, True]
    with pytest.raises(InputError, match="gets no pictures"):
        rollick.evaluate(run, video="run.mp4", quiet=True)


@pytest.mark.process
@pytest.mark.slow
def test_a_sweep_builds_one_simulator_in_a_process():
    Path("task.py").write_text(
        "from support import tensor_envs as t\n\ndef make():\n    assert not t.built\n    return t.homing()\n"
    )
    settings = TINY | {
        "stop.iterations": 1,
        "algo.lr": {"grid": [0.1, 0.01]},
        "tune": {"parallel": 1, "fresh_seeds": 0, "fresh_episodes": 2},
    }
    assert [trial.status for trial in rollick.tune("task.py:make", settings, quiet=True).trials] == ["finished"] * 2


def test_check_builds_it_once():
    result = rollick.check(
        "support.tensor_envs:homing", {"algo.rollout": 8, "algo.epochs": 1, **ON_DEVICE}, seconds=0.5
    )
    assert result.ok and result.backend == "tensor" and result.speed and len(envs.built) == 1


@pytest.mark.parametrize("settings", [{"net.recurrent": "gru"}, {"env.frame_stack": 2}, {"algo.rnd": True}])
@pytest.mark.parametrize("device", DEVICES)
def test_what_needs_the_host_trains_through_it(settings, device):
    run = train(2, settings | ON_DEVICE | {"env.kwargs": {"device": device, "count": 8}}, "support.tensor_envs:homing")
    assert run.metrics["updates"] and math.isfinite(run.metrics["learn/value_loss"])


def test_a_converted_isaac_lab_file_trains():
    file = Path(__file__).parents[1] / "docs/files/AntPPO.yaml"
    Path("isaac.yaml").write_text(
        file.read_text().replace("num_actors: 16", "num_actors: -1").replace("separate: True", "separate: False")
    )
    Path("task.py").write_text("from support import tensor_envs as t\n\nmake = lambda: t.IsaacLab(t.Secret(16))\n")
    run = rollick.train("isaac.yaml", {"env": "task.py:make", "stop.iterations": 2}, quiet=True)
    assert run.metrics["updates"] and rollick.load(run).net.ignore == ["critic"]


def test_images_and_discrete_values_become_the_rows_of_any_other_env():
    from rollick.envs.tensor.layout import Layout

    declared = gymnasium.spaces.Dict({"cell": gymnasium.spaces.MultiDiscrete([2, 3], start=[1, -1])})
    observation = {
        "camera": torch.arange(2 * 16 * 16 * 3).to(torch.uint8).view(2, 16, 16, 3),
        "cell": torch.tensor([[2, -1], [1, 1]]),
        "arm": {"angle": torch.tensor([0.5, -2.0], dtype=torch.float64), "touches": torch.eye(2) > 0},
    }
    layout = Layout(observation, declared, gymnasium.spaces.Discrete(3, start=5), 2, "it")
    expected, _ = layout.spaces.encode(torch.utils._pytree.tree_map(torch.Tensor.numpy, observation))
    np.testing.assert_equal([tensor.numpy() for tensor in layout.encode(observation)], list(expected))
    assert layout.decode(torch.tensor([[0.0], [2.0]])).tolist() == [5, 7]
