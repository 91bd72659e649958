"""A wrapper that normalises by running statistics is refused, wherever it is, since no checkpoint would hold them."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector
from gymnasium.wrappers.utils import RunningMeanStd

import rollick
from rollick import InputError
from support.env_probes import TINY, Constant, Kept, Walk, build, record


class Subclass(NormalizeObservation):
    pass


class Copied(gymnasium.Wrapper):
    """As Stable-Baselines3's VecNormalize keeps them."""

    def __init__(self, env):
        super().__init__(env)
        self.ret_rms, self.training = object(), True


class Whitened(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = RunningMeanStd()


def normalised():
    return gymnasium.wrappers.ClipReward(NormalizeObservation(Walk()), -10, 10)


def frozen():
    env = NormalizeObservation(Walk())
    env.obs_rms.mean[:], env.update_running_mean = 100, False
    return env


@pytest.mark.parametrize(
    ("source", "wrappers", "words"),
    [
        ("CartPole-v1", ["NormalizeObservation", "TimeAwareObservation"], "NormalizeObservation normalises its obs"),
        ("CartPole-v1", ["NormalizeReward"], "NormalizeReward normalises its rewards"),
        (normalised, [], "algo.normalize_observations"),
        (lambda: Subclass(Walk()), [], "Subclass normalises its obs"),
        (lambda: Copied(Walk()), [], "Copied normalises its rewards"),
        (lambda: Whitened(Walk()), [], "Whitened normalises its obs"),
        (lambda: NormalizeReward(frozen()), [], "its rewards"),
        (lambda: SyncVectorEnv([normalised] * 2), [], "its observations"),
        (lambda: vector.NormalizeObservation(SyncVectorEnv([Walk] * 2)), [], "its observations"),
        (lambda: SyncVectorEnv([Walk] * 2), ["NormalizeReward"], "its rewards"),
        pytest.param(lambda: AsyncVectorEnv([normalised]), [], "inside AsyncVectorEnv", marks=pytest.mark.process),
    ],
)
def test_running_statistics_are_refused(source, wrappers, words):
    with pytest.raises(InputError, match=words):
        build(source, wrappers=wrappers)


def test_the_refused_env_is_closed():
    factory = Kept(Constant)
    with pytest.raises(InputError, match="running statistics"):
        rollick.train(factory, TINY | {"env.wrappers": ["NormalizeReward"]}, quiet=True)
    assert [env.closed for env in factory.envs] == [1]


@pytest.mark.parametrize("source", [frozen, pytest.param(lambda: AsyncVectorEnv([frozen]), marks=pytest.mark.process)])
def test_fixed_statistics_are_part_of_the_env(source):
    rows = record(source, segments=1)[0][0].rows
    np.testing.assert_allclose(rows.observation[0, :, 0], -100)
