"""A replay's warm-up and its beta go by the run's steps, as every schedule does."""

import pytest

import rollick
from support.agent_envs import Teams

DQN = {"name": "dqn", "rollout": 8, "minibatch": 8, "warmup": 200, "updates_per_step": 0.25}
SMALL = {"preset": "none", "env.count": 2, "net.hidden": [4], "threads": 1, "algo": DQN}
BETA = {"algo.replay": {"size": 500, "prioritized": True, "beta": {"start": 0.0, "end": 1.0, "steps": 400}}}


def watch_betas(trainer):
    buffer, betas = trainer.parts.policy_trainer.buffer, []
    draw = buffer._draw
    buffer._draw = lambda beta: betas.append(beta) or draw(beta)
    return betas


def test_two_policies_end_their_warm_up_and_their_beta_with_the_run():
    own = {"policies": {"one": {"agents": Teams().possible_agents[0]}}}
    with rollick.Trainer(Teams, SMALL | BETA | own) as trainer:
        betas = watch_betas(trainer)
        assert len(trainer.policies) > 1
        while trainer.metrics["steps"] < 200:
            trainer.step()
        trainer.step()
        assert all(one.learner.updates for one in trainer.parts.learners.trainers.values())
        while trainer.metrics["steps"] < 400:
            trainer.step()
        trainer.step()
        assert betas[-1] == 1


def test_on_another_env_the_warm_up_starts_again_and_beta_goes_on():
    run = rollick.train("CartPole-v1", SMALL | BETA | {"stop.steps": 400}, quiet=True)
    with pytest.warns(rollick.RollickWarning, match="new warm-up"):
        trainer = rollick.Trainer.restore(run, {"env.max_episode_steps": 50})
    with trainer:
        betas = watch_betas(trainer)
        while not betas:
            trainer.step()
        assert betas[0] == 1 and trainer.metrics["steps"] > run.metrics["steps"] + 200
