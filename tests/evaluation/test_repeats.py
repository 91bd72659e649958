"""Episodes that repeat each other are not passed off as independent ones."""

import random

import numpy as np
import pytest

import rollick
from support import agent_envs
from support.command import call_command
from support.run_tools import train
from support.showing_envs import Corridor, always_one

GAME = "pettingzoo.classic.tictactoe_v3:env"
FIRST_FREE = f"{agent_envs.__file__}:first_free"
_RANDOM = random.Random()


def random_move(observation, action_mask):
    return _RANDOM.choice(np.flatnonzero(action_mask))


def moves_in(result):
    return [tuple(int(step.action) for step in steps) for steps in result.trajectories]


@pytest.mark.learning
def test_games_between_two_runs_get_random_openings():
    one, other = (train(0, {"seed": seed}, GAME) for seed in (0, 1))
    result = rollick.evaluate(one, opponent=other, episodes=40, trajectories=True)
    assert result.opening > 0 and len(set(moves_in(result))) > 15
    assert result.reward_ci95[0] < result.reward_mean < result.reward_ci95[1]
    for steps in result.trajectories:
        later = [step for step in steps if step.agent == "player_1"][result.opening :]
        assert later and all(step.action == step.probabilities.argmax() for step in later)
    assert rollick.evaluate(one, {"env.count": 1}, opponent=other, episodes=10).returns == result.returns[:10]


def test_one_game_in_each_seat_is_played_as_it_is_and_gives_no_interval():
    result = rollick.evaluate(GAME, policy=FIRST_FREE, opponent=FIRST_FREE, episodes=2, trajectories=True)
    assert [sorted(moves) for moves in moves_in(result)] == [list(range(7))] * 2
    assert (result.opening, result.returns, result.reward_ci95) == (0, [1, -1], None)


def test_games_with_a_random_player_get_no_openings():
    _RANDOM.seed(0)
    result = rollick.evaluate(GAME, policy=random_move, opponent=FIRST_FREE)
    assert result.opening == 0 and result.reward_ci95


@pytest.mark.process
@pytest.mark.slow
def test_workers_play_the_same_openings():
    run = train(0, {}, GAME)
    spread = rollick.evaluate(run, {"workers.count": 2}, opponent=FIRST_FREE, episodes=70)
    assert spread.opening > 0 and spread == rollick.evaluate(run, opponent=FIRST_FREE, episodes=70)


def test_the_command_reports_the_openings():
    said = call_command("eval", GAME, "--policy", FIRST_FREE, "--opponent", FIRST_FREE).stdout
    assert "up to 1 random move for each player" in said


def test_episodes_with_one_return_give_no_interval():
    result = rollick.evaluate(Corridor, policy=lambda observation: 0)
    assert (result.reward_mean, result.reward_ci95, result.policies["function"]["reward_ci95"]) == (0, None, None)


class IgnoringItsSeed(Corridor):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if self.episodes else 1)


def test_copies_of_an_env_that_ignore_their_seeds_give_no_interval():
    together = rollick.evaluate(IgnoringItsSeed, {"env.count": 5}, policy=always_one)
    assert len(set(together.returns)) > 1 and together.reward_ci95 is None
    assert rollick.evaluate(IgnoringItsSeed, {"env.count": 1}, policy=always_one).reward_ci95


def test_a_loaded_policy_is_not_passed_off_as_a_baseline(run):
    with pytest.raises(rollick.InputError, match="a policy already"):
        rollick.evaluate(rollick.load(run), policy="random")
