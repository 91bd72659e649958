"""A factory that returns one and the same env, as `lambda: env` does."""

import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import rollick
from rollick import InputError
from support.env_probes import TINY, Walk

ONE = TINY | {"env.count": 1, "algo.minibatch": 8}


@pytest.mark.parametrize(
    "around", [lambda env: env, lambda env: TimeLimit(env, 9), lambda env: SyncVectorEnv([lambda: env])]
)
def test_periodic_evaluation_on_the_training_env_is_refused(around):
    env = Walk()
    with pytest.raises(InputError, match="the same env for training and for an evaluation"):
        rollick.train(lambda: around(env), ONE | {"eval.every_steps": 16, "eval.episodes": 1}, quiet=True)


def test_it_may_be_evaluated_after_training_but_not_in_between():
    env = Walk()
    with rollick.Trainer(lambda: env, ONE) as trainer:
        trainer.step()
        assert rollick.evaluate(trainer.policy, episodes=2).episodes == 2
        with pytest.raises(InputError, match="in the middle of a training episode"):
            trainer.step()
    assert rollick.train(lambda: env, ONE, quiet=True).metrics["iteration"] == 3


def test_an_evaluation_between_steps_on_envs_of_its_own_disturbs_nothing():
    with rollick.Trainer("CartPole-v1", TINY | {"env.backend": "gymnasium", "env.count": 16}) as trainer:
        for iteration in (1, 2):
            assert trainer.step()["iteration"] == iteration
            rollick.evaluate(trainer.policy, episodes=16)
