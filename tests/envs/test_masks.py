"""Images, nested observations and action masks reach the rollout, from plain and vector envs."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import rollick
from rollick import InputError, RunError
from support.env_masked import SOURCES, Doors, LastAllowed, legal
from support.env_probes import TINY, Constant, assert_same_rows, own_rows, record
from support.run_tools import assert_same_results

sources = pytest.mark.parametrize("source", SOURCES)
forms = pytest.mark.parametrize("mode", [None, *AutoresetMode])
record_masked = functools.partial(record, policy=LastAllowed, segments=2, rollout=32)


def in_form(make, mode):
    return make if mode is None else lambda: SyncVectorEnv([make] * 3, autoreset_mode=mode)


def assert_true_rows(segments):
    for column in range(3):
        rows = own_rows(segments, column)
        numbers = rows.observation[:, 0].astype(int)
        one_hot = [np.eye(size)[numbers % size] for size in (3, 2, 5)]
        np.testing.assert_array_equal(rows.observation[:, 1:], np.hstack(one_hot))
        assert rows.pixels.dtype == np.uint8 and (rows.pixels == 150 + numbers[:, None]).all()
        np.testing.assert_array_equal(rows.mask, [legal(number) for number in numbers] | rows.last[:, None])
        assert rows.last.sum() > 5


@sources
@forms
def test_transitions_hold_the_values_pixels_and_masks(source, mode):
    segments, _ = record_masked(in_form(lambda: gymnasium.Wrapper(Doors(source)), mode))
    assert_true_rows(segments)
    assert_same_rows(segments, record_masked(Doors)[0])


class WithProperty(Doors):
    action_masks = property(Doors.mask)  # it raises before the first reset


class WithAttribute(Doors):
    def show(self):
        shown = super().show()
        self.action_masks = self.mask()
        return shown


class NoGymnasiumEnv:
    def __init__(self, source):
        self.doors = Doors(source)
        self.observation_space, self.action_space = self.doors.observation_space, self.doors.action_space
        self.reset, self.step = self.doors.reset, self.doors.step

    action_masks = property(lambda self: self.doors.mask())


@pytest.mark.parametrize(
    ("kind", "mode"),
    [(kind, mode) for kind in (WithProperty, WithAttribute) for mode in (None, AutoresetMode.NEXT_STEP)]
    + [(NoGymnasiumEnv, None)],
)
def test_a_mask_that_exists_only_after_reset_is_obeyed(kind, mode):
    assert_true_rows(record_masked(in_form(lambda: kind(None), mode))[0])


def test_a_bug_in_a_masks_property_is_not_taken_for_its_absence():
    mistyped = type("Mistyped", (Constant,), {"action_masks": property(lambda self: self.fre)})
    with pytest.raises(AttributeError, match="fre"):
        record_masked(mistyped)


@pytest.mark.process
def test_a_vector_env_of_processes_is_asked_for_its_masks():
    assert_true_rows(record_masked(lambda: AsyncVectorEnv([lambda: WithProperty(None)] * 3))[0])


def test_a_vector_envs_own_method_gives_the_masks():
    class Masking(VectorWrapper):
        def action_masks(self):
            return np.array([env.mask() for env in self.unwrapped.envs])

    assert_true_rows(record_masked(lambda: VectorWrapper(Masking(SyncVectorEnv([lambda: Doors(None)] * 3))))[0])


@pytest.mark.parametrize(
    ("source", "mode", "final"),
    [(source, mode, (7, -1, 0, 0)) for source in SOURCES for mode in (None, AutoresetMode.SAME_STEP)]
    + [(source, None, final) for source, final in zip(SOURCES, (None, "over", []), strict=True)]
    + [("info", mode, (7, -1, 0, 0)) for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED)],
)
def test_a_final_observations_mask_may_hold_anything(source, mode, final):
    for ends in (False, True):
        assert_true_rows(record_masked(in_form(lambda ends=ends: Doors(source, final, truncates=ends), mode))[0])


@sources
@forms
@pytest.mark.parametrize("truncates", [False, True])
def test_a_usable_mask_is_kept_at_a_time_limit_only(source, mode, truncates):
    rows = own_rows(record_masked(in_form(lambda: Doors(source, (0, 1, 1, 0), truncates=truncates), mode))[0], 1)
    assert np.unique(rows.mask[rows.last], axis=0).tolist() == [[not truncates, True, True, not truncates]]


@forms
def test_a_step_without_a_mask_allows_everything(mode):
    class Sometimes(Doors):
        def show(self):
            observation, info = super().show()
            return observation, info if self.number % 4 == 0 else {}

    rows = own_rows(record_masked(in_form(lambda: Sometimes(strict=False), mode))[0], 1)
    numbers = rows.observation[:, :1].astype(int)
    expected = [legal(number) for number in numbers[:, 0]] | rows.last[:, None] | (numbers % 4 != 0)
    assert np.array_equal(rows.mask, expected) and not expected.all()


@sources
@forms
def test_masks_can_be_ignored(source, mode):
    segments, _ = record_masked(in_form(lambda: Doors(source, strict=False), mode), action_mask=False)
    assert all(segment.rows.mask.all() for segment in segments)


def test_predict_ignores_the_masks_that_training_ignored():
    run = rollick.train(lambda: Doors("observation", strict=False), TINY | {"env.action_mask": False}, quiet=True)
    observation = Doors("observation").reset(seed=0)[0] | {"action_mask": np.zeros(4)}
    assert rollick.load(run).predict(observation)[0] in range(4)


def with_mask(mask, **settings):
    class Masked(Constant):
        def action_masks(self):
            return mask

    return lambda: Masked(**settings)


@forms
@pytest.mark.parametrize(
    "mask", [np.ones(3, bool), np.array([0, 2], np.int8), np.array([0, -np.inf]), np.array([256, 1]), [1], "01"]
)
def test_what_is_no_mask_is_refused(mask, mode):
    with pytest.raises(InputError, match=r"probe, env 0: its action mask is .*2 flags.*env.action_mask=false"):
        record_masked(in_form(with_mask(mask), mode))


def test_box_actions_take_no_mask():
    assert record(with_mask([1, 0], action_space=spaces.Box(-1, 1, (1,))))[1]


@forms
def test_an_all_false_mask_is_named_when_an_action_is_due(mode):
    with pytest.raises(RunError, match=r"env 0, at step 0 .* action mask is all false"):
        rollick.train(in_form(with_mask([0, 0]), mode), TINY, quiet=True)


@pytest.mark.learning
def test_no_forbidden_action_is_taken_among_thousands(backend):
    mask = np.isin(np.arange(8000), [3, 4000, 7999])

    class Huge(Constant):
        def action_masks(self):
            return mask

        def step(self, action):
            assert mask[action]
            return super().step(action)

    run = rollick.train(lambda: Huge(action_space=spaces.Discrete(8000)), TINY | {"net.backend": backend}, quiet=True)
    assert 0 < run.metrics["learn/entropy"] <= np.log(3) + 1e-4


@pytest.mark.learning
def test_training_evaluation_and_a_replayed_resume_obey_masks():
    config = TINY | {"env.id": "support.env_masked:Doors", "env.kwargs": {"source": "method"}}
    run = rollick.resume(rollick.train(config, quiet=True), {"stop.iterations": 5}, quiet=True)
    assert run.resume == "replayed"
    assert_same_results(run, rollick.train(config | {"stop.iterations": 5}, quiet=True))
    assert all(np.isfinite(array).all() for array in rollick.load(run).weights().values())
    assert rollick.evaluate(run, episodes=9, stochastic=True).episodes == 9


class NeverTheFirst(gymnasium.Env):
    """Episodes differ in length, so in an evaluation some copies finish while others play on."""

    observation_space = spaces.Dict(steps=spaces.Box(0, 9, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 9))
        return self.observe(), {}

    def observe(self):
        return {"steps": np.float32([self.left]), "action_mask": np.int8([0, self.left % 2, 1 - self.left % 2])}

    def step(self, action):
        assert self.observe()["action_mask"][action], "a forbidden action was taken"
        self.left -= 1
        return self.observe(), 1.0, self.left == 0, False, {}


@forms
def test_no_copy_gets_a_forbidden_action_in_an_evaluation(mode):
    make = in_form(NeverTheFirst, mode)
    assert len(set(rollick.evaluate(rollick.train(make, TINY, quiet=True), env=make, episodes=9).returns)) > 2


def test_predict_obeys_the_newest_mask_of_a_stack():
    policy = rollick.load(rollick.train(NeverTheFirst, TINY | {"env.frame_stack": 2}, quiet=True))
    env = gymnasium.wrappers.FrameStackObservation(NeverTheFirst(), 2)
    (observation, _), done, steps = env.reset(seed=0), False, 0
    while not done:
        observation, _, done, _, _ = env.step(policy.predict(observation)[0])
        steps += 1
    assert steps > 2
