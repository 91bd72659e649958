"""DQN, SAC, Simba and TD3 on envs whose values and best actions are known."""

import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import TransformAction

import rollick
from rollick.data.spaces import Spaces
from rollick.kernels.random import make_streams
from rollick.policies.categorical import FIRST_BINS
from support.command import TESTS
from support.env_masked import Doors
from support.env_probes import Constant
from support.network_envs import BrightSide, ManyActions, OneShot, Secret
from support.transitions import learner_of
from support.value_probes import ONE, Aim, FiveSteps, LateReward, Probe

pytestmark = pytest.mark.learning

MODULES = TESTS / "support/network_modules.py"


def trained(name, env, steps=1200, kwargs=None, net=None, settings=None, **algo):
    falling = {"schedule": "linear", "start": 1e-2, "end": 2e-4}
    own = {"dqn": {"target_every": 10, "epsilon": {"end": 0.3}}, "sac": {"tau": 0.1}, "td3": {"tau": 0.2}}
    own["simba"] = {"tau": 0.1, "weight_decay": 0}
    common = {
        "name": name,
        "minibatch": 64,
        "gamma": 0.9,
        "lr": falling,
        "warmup": 100,
        "updates_per_step": 1,
        "n_step": 1,
    }
    config = {"env": {"count": 2, "kwargs": kwargs or {}}, "algo": common | own[name] | algo, "stop.steps": steps}
    config |= {"net": {"hidden": [16], "activation": "tanh"} | (net or {}), "threads": 1} | (settings or {})
    run = rollick.train(env, config, quiet=True)
    return rollick.load(run), run


def with_box_actions(kind):
    return lambda **kwargs: TransformAction(kind(**kwargs), lambda action: int(action[0] > 0), Box(-1, 1, (1,)))


@pytest.mark.parametrize("name", ["dqn", "sac", "simba", "td3"])
def test_a_time_limit_does_not_end_the_value_but_termination_does(name):
    def value(terminated, **more):
        env = FiveSteps if name == "dqn" else with_box_actions(FiveSteps)
        options = {"huber": None} if name == "dqn" else {}
        if name in ("sac", "simba"):
            options = {"temperature": 1e-6, "temperature_lr": 0}
        kwargs = {"terminated": terminated, "truncated": True, "duration": more.pop("duration", 1)}
        net = {"critic_hidden": [32]} if name == "simba" else None
        return trained(name, env, 2500, kwargs, net, **options, **more)[0].value(ONE)

    assert value(False) == pytest.approx(10, abs=0.1)
    assert value(False, n_step=3, duration=2, reward={"scale": -0.5}) == pytest.approx(-0.5 / 0.19, abs=0.05)
    assert value(True) == pytest.approx(1 / (1 - 0.9 * 0.8), abs=0.25)  # one observation stands for five steps


@pytest.mark.parametrize(
    "options", [{"double": False}, {"dueling": True, "tau": 0.1}, {"quantiles": 5, "replay": {"prioritized": True}}]
)
def test_dqn_credits_a_late_reward_to_the_action_that_earned_it(options):
    policy, _ = trained("dqn", LateReward, 1500, {"offset": 1800.0}, n_step=3, normalize_observations=True, **options)
    assert policy.predict([[1800, 1800], [1801, 1800]])[0].tolist() == [0, 1]
    assert policy.value([[1800, 1800], [1801, 1800]]) == pytest.approx(0.81, abs=0.03)


class Gamble(Probe):
    def outcome(self, action):
        return 40.0 * self.np_random.random(), True, False


def test_quantiles_spread_as_the_returns_do():
    policy, _ = trained("dqn", Gamble, 3000, quantiles=4, lr=0.05, huber=0.1, reward={"scale": 1})
    outputs = policy.network.infer(policy.standardise(policy.spaces.encode(ONE)[0]))
    assert outputs.reshape(2, 4).mean(axis=0) == pytest.approx([5, 15, 25, 35], abs=2.5)


class Locked(Probe):
    """Action 1 pays 10, and is forbidden in the second step, which looks like the first."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.array([1, 1])}

    def outcome(self, action):
        assert self.steps == 1 or action == 0
        return 10.0 * action, bool(action), self.steps == 2

    def info(self):
        return {"action_mask": np.array([1, 0])}


def test_a_forbidden_action_is_neither_taken_nor_counted_in_the_target(backend):
    policy, _ = trained("dqn", Locked, 600, net={"backend": backend}, gamma=0.5, huber=None)
    values = policy.network.infer(policy.standardise(policy.spaces.encode(ONE)[0]))[0]
    assert values == pytest.approx([0, 10], abs=0.2) and policy.expects_masks  # unmasked, action 0 would be worth 5


def test_dqn_picks_among_8000_actions_of_which_a_final_observation_allows_none():
    policy, run = trained("dqn", ManyActions, 300, net={"hidden": [4]}, gamma=0.0, minibatch=8)
    assert rollick.evaluate(policy, env=ManyActions).reward_mean == 1 and np.isfinite(run.metrics["learn/loss"])


class TwoLevers(OneShot):
    observation_space, action_space = Discrete(2), MultiDiscrete([3, 2], start=[5, -1])

    def observe(self):
        return self.cue

    def pay(self, action):
        assert action in self.action_space
        return sum(action == [7 - self.cue, -self.cue])


def test_dqn_finds_the_best_choice_of_each_element():
    policy, _ = trained("dqn", TwoLevers, dueling=True)
    assert policy.predict([0, 1])[0].tolist() == [[7, 0], [6, -1]] and policy.value(0) == pytest.approx(2, abs=0.05)


def test_exploration_is_uniform_over_the_allowed_actions_and_states_its_probability():
    policy, rows = learner_of("dqn", "compiled", Spaces(Box(0, 1, (1,)), Discrete(5))).policy, 20_000
    inputs, flags, policy.exploration = policy.spaces.blank_inputs(rows), np.ones(rows, bool), 0.3
    inputs.mask[:, [0, 3]] = False
    decision = policy.act(inputs, flags, np.zeros((rows, 0), np.float32), flags, make_streams(range(rows), "test"))
    expected, chosen = np.array([0, 0.8, 0.1, 0, 0.1]), decision.action[:, 0].astype(int)
    assert np.bincount(chosen) / rows == pytest.approx(expected, abs=0.01)
    np.testing.assert_allclose(np.exp(decision.log_prob), expected[chosen], rtol=1e-5)


@pytest.mark.parametrize("name", ["sac", "simba"])
def test_sac_finds_the_optimum_within_far_bounds_and_tunes_the_entropy_to_its_target(name):
    policy, run = trained(
        name, Aim, 3000, net={"hidden": [32], "critic_hidden": [32]}, target_entropy=-1.5, reward={"scale": 0.2}
    )
    assert policy.predict([[0], [1]])[0].ravel() == pytest.approx([12, 18], abs=0.3)
    assert run.metrics["learn/entropy"] == pytest.approx(-1.5, abs=0.2)


class Jackpot(Probe):
    """A positive action pays 40 once in 20 times, which is twice what the other pays for certain."""

    action_space = Box(-1, 1, (1,))

    def outcome(self, action):
        return 40.0 * (self.np_random.random() < 0.05) if action[0] > 0 else 1.0, True, False


def test_simbas_bins_grow_to_hold_a_rare_return():
    policy, _ = trained("simba", Jackpot, 3000, warmup=2000, updates_per_step=2, reward={"scale": 1, "clip": None})
    assert policy.bins[0] == -5 and 39 < policy.bins[-1] < 55
    assert policy.predict(ONE)[0] > 0 and policy.value(ONE) == pytest.approx(2, abs=0.7)


class Wage(Probe):
    action_space = Box(-1, 1, (1,))

    def __init__(self, pay):
        self.pay = pay

    def outcome(self, action):
        return self.pay, False, True


def test_simbas_bins_stay_without_learning_and_start_again_only_for_other_rewards():
    policy, run = trained("simba", Wage, 220, {"pay": 20.0}, lr=1e-2)
    assert policy.bins[-1] > 9
    for pay, bins in ((20.0, policy.bins), (2e-5, FIRST_BINS)):
        follower, _ = trained("simba", Wage, 130, {"pay": pay}, settings={"init_from": str(run.path)}, warmup=120)
        assert follower.bins[-1] == pytest.approx(bins[-1], rel=0.5)
    frozen = rollick.resume(run, {"algo.lr": 0, "stop.steps": 400}, quiet=True)
    np.testing.assert_equal(rollick.load(frozen).weights(), policy.weights())


@pytest.mark.parametrize(("name", "env", "start"), [("simba", "Pendulum-v1", 2e-3), ("pqn", "CartPole-v1", 1e-3)])
def test_one_end_of_a_default_falling_rate_can_be_changed(name, env, start):
    with rollick.Trainer(env, {"algo": name, "algo.lr.end": 1e-5, "preset": "none", "net.hidden": []}) as trainer:
        assert (trainer.config.algo.lr.start, trainer.config.algo.lr.end) == (start, 1e-5)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, 100_000),
        ({"stop.steps": 5000}, 5000),
        ({"algo.lr.end": 1e-4}, 100_000),
        ({"algo.lr.end": 0}, 1_000_000),
        ({"algo.lr.start": 3e-4}, 1_000_000),
        ({"algo.lr.steps": 300_000}, 300_000),
    ],
)
def test_simbas_high_first_rate_falls_within_100000_steps(settings, steps):
    with rollick.Trainer("Pendulum-v1", {"algo": "simba", "preset": "none", "net.hidden": []} | settings) as trainer:
        assert trainer.config.algo.lr.steps == steps


def test_simbas_values_stay_put_when_its_bins_move(backend):
    learner = learner_of("simba", backend, Spaces(Box(-1, 1, (1,)), Box(-1, 1, (1,))), net={"hidden": []})
    policy, observations = learner.policy, [[-1], [0.5]]
    slope = np.float32(np.stack([policy.bins, 0 * policy.bins], axis=1))  # a bell that is centred on twice the input
    head = {"weight": 4 * slope, "bias": -(policy.bins**2)}
    policy.load_weights(policy.weights() | {f"q{n}.head.{key}": own for n in (1, 2) for key, own in head.items()})
    assert policy.value(observations) == pytest.approx([-2, 1], abs=0.01)
    learner.move_bins(-7.5, 9)
    assert policy.value(observations) == pytest.approx([-2, 1], abs=0.01)
    learner.rescale_values(4)
    assert policy.value(observations) == pytest.approx([-0.5, 0.25], abs=0.01)


@pytest.mark.parametrize("net", [{}, {"layer_norm": True, "residual_blocks": 1, "critic_hidden": [48]}])
def test_td3_finds_the_optimum_within_far_bounds_and_explores_around_it(net):
    noise = {"schedule": "cosine", "start": 0.5, "end": 0.05}
    policy, _ = trained("td3", Aim, 3000, net={"hidden": [32]} | net, exploration_noise=noise, reward={"scale": 0.2})
    assert policy.predict([[0], [1]])[0].ravel() == pytest.approx([12, 18], abs=0.3)
    np.random.seed(0)
    radius = policy.spaces.actions.range().radius[0]
    assert policy.predict([[0]] * 2000, deterministic=False)[0].std() == pytest.approx(0.05 * radius, rel=0.1)


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_it_is_uniform_while_it_warms_up_and_keeps_within_odd_bounds(name):
    space = Dict(fixed=Box(3, 3, (1,)), whole=Box(0, 9, (2, 2), np.int32), wide=Box(-1e6, 0, (1,), np.float64))
    envs = []
    trained(name, lambda: envs.append(Constant(action_space=space)) or envs[-1], 1000, warmup=900)
    actions = [action for env in envs for action in env.actions]
    assert len(actions) >= 1000 and all(action in space for action in actions)
    assert np.std([action["wide"] for action in actions]) == pytest.approx(1e6 / 12**0.5, rel=0.07)


def test_sacs_critics_may_see_what_its_actor_does_not(backend):
    net = {"critic_only": ["secret"], "backend": backend}
    policy, _ = trained("sac", with_box_actions(Secret), 500, net=net, temperature=1e-3)
    values = [policy.value({"open": ONE, "secret": secret}) for secret in (0, 1)]
    assert values[1] - values[0] == pytest.approx(10, abs=1.5) and policy.predict({"open": ONE})[0].shape == (1,)


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_it_learns_from_stacked_pictures(name):
    env = BrightSide if name == "dqn" else with_box_actions(BrightSide)
    net = {"encoder": {"conv": [{"channels": 16, "kernel": 8, "stride": 8}], "hidden": [16]}}
    options = {"settings": {"env.frame_stack": 2}, "lr": 3e-3, "minibatch": 32}
    policy, _ = trained(name, env, 400, net=net, **options, **({"temperature": 0.02} if name == "sac" else {}))
    assert rollick.evaluate(policy, env=env, episodes=50).reward_mean == 1


@pytest.mark.parametrize("name", ["dqn", "sac", "td3"])
@pytest.mark.parametrize("net", [{"module": f"{MODULES}:Whole"}, {"encoder": f"{MODULES}:Features"}])
def test_a_module_of_the_users_trains_loads_and_pickles(name, net):
    env = LateReward if name == "dqn" else with_box_actions(LateReward)
    (untrained, _), (policy, _) = (trained(name, env, steps, net=net) for steps in (0, 110))
    copied = pickle.loads(pickle.dumps(policy))
    assert copied.value([0, 1]) == policy.value([0, 1]) != untrained.value([0, 1])


def test_the_learner_scales_every_key_as_the_actor_does():
    config = {
        "algo": {"name": "dqn", "warmup": 0, "lr": 1e-9, "normalize_observations": True},
        "net.hidden": [],
        "net.encoder": "flatten",
    }
    with rollick.Trainer(Doors, config | {"threads": 1}) as trainer:
        trainer.step()
        policy, batch = trainer.policy, trainer.parts.policy_trainer.buffer.sample()
        assert policy.observation_normaliser.count == trainer.metrics["steps"]
        chosen = np.arange(len(batch.action)), batch.action[:, 0].astype(int)
        acting = policy.network.infer(policy.standardise(batch.inputs))[chosen].mean()
        assert abs(policy.network.infer(batch.inputs)[chosen].mean() - acting) > 0.1
        assert trainer.parts.learner.update(batch, 0).metrics["q_mean"] == pytest.approx(acting, abs=1e-4)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {"algo": "dqn"}, "Q-learning needs discrete actions"),
        ("CartPole-v1", {"algo": "sac"}, "sac needs Box actions"),
        ("CartPole-v1", {"algo": "td3"}, "td3 needs Box actions"),
        ("CartPole-v1", {"algo": "dqn", "net.critic_hidden": [8]}, "net.critic_hidden does not apply to Q-learning"),
        (lambda: Constant(action_space=Box(0, np.inf, (1,))), {"algo": "sac"}, "sac needs finite bounds"),
        ("CartPole-v1", {"algo": "dqn", "net.recurrent": "lstm", "algo.sequence_length": 129}, "counts transitions"),
        ("Pendulum-v1", {"algo": "sac", "net.shared": True}, "net.shared does not apply"),
        (
            "CartPole-v1",
            {"algo": "dqn", "algo.replay.size": 10**13},
            r"[\d,.]+ GB, is the replay buffer of algo.replay.size",
        ),
        ("CartPole-v1", {"algo": "dqn", "algo.replay.size": 7, "env.count": 4}, "Raise it to 8"),
        ("CartPole-v1", {"algo": "dqn", "algo.epsilon": 1.5}, "should lie between 0 and 1"),
        ("CartPole-v1", {"algo": "dqn", "algo.epochs": 2}, "unknown key algo.epochs"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(env, settings, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        rollick.train(env, settings, quiet=True)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("name", ["dqn", "sac", "simba", "td3"])
def test_divergence_stops_the_run(name, backend):
    env = "CartPole-v1" if name == "dqn" else "Pendulum-v1"
    with pytest.raises(rollick.RunError, match="Learning diverged"):
        trained(name, env, net={"backend": backend, "activation": "relu"}, lr=1e30, weight_decay=0)
