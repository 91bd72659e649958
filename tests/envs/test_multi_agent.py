"""Envs of several agents: nothing is lost or doubled, in any protocol or order of turns."""

from contextlib import closing

import numpy as np
import pytest
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe

import rollick
from rollick.collect.collector import Collector
from rollick.data.segment import SegmentShape
from rollick.envs.compiled.board_games import BOARD_GAMES
from rollick.policies.simple import RandomPolicy
from rollick.runs import trees
from support.agent_envs import AGENTS, Dicts, HideAndSeek, InTurn, Simultaneous, Teams
from support.env_probes import Constant, build, own_rows

protocols = pytest.mark.parametrize("kind", [Simultaneous, InTurn, Dicts])


def collector_for(env, rollout=7):
    policies = {agent: RandomPolicy(spaces) for agent, spaces in zip(env.agents, env.agent_spaces, strict=True)}
    collector = Collector(
        env, policies, dict.fromkeys(policies, SegmentShape(rollout)), policy_names=env.agents * env.count
    )
    collector.reset(range(env.count))
    return collector


@protocols
@pytest.mark.learning
def test_each_agent_has_its_own_whole_trajectory(kind):
    with closing(build(kind, 3)) as env:
        collector = collector_for(env)
        results, recorders = [collector.collect() for _ in range(60)], env.envs
    for index, recorder in enumerate(recorders):
        totals = np.concatenate([ended.returns[ended.env_index == index] for _, ended in results])
        assert (
            len(totals) > 20
            and totals.tolist() == recorder.totals[: len(totals)]
            and len(recorder.totals) - len(totals) <= 1
        )
        for agent, spaces in zip(AGENTS, env.agent_spaces, strict=True):
            rows = own_rows([segments[agent] for segments, _ in results], index)
            kept = ~(rows.first & rows.last)  # such a row only carries what was paid to an agent that had left
            truth = recorder.truth[agent][: kept.sum()]
            assert len(recorder.truth[agent]) - 2 <= len(truth) > 50
            assert rows.observation[kept, -1].tolist() == [row["number"] for row in truth]
            assert rows.reward[kept].tolist() == [row["reward"] for row in truth]
            assert rows.terminal[kept].tolist() == [row["end"] == "terminated" for row in truth]
            assert rows.last[kept].tolist() == [row["end"] is not None for row in truth]
            assert rows.first.tolist() == [True, *rows.last[:-1]]
            taken = [row["action"] for row in truth if not row["end"]]
            np.testing.assert_array_equal(spaces.actions.decode(rows.action[~rows.last]), taken)


@protocols
def test_running_episodes_are_replayed_from_their_seeds(kind):
    with closing(build(kind, 3)) as env, closing(build(kind, 3)) as other:
        first, second = collector_for(env), collector_for(other)
        for ticks in (0, 1, 5, 9):
            for _ in range(ticks):
                first.collect()
            assert second.load_state_dict(trees.unpack(trees.pack(first.state_dict())), range(3)) == "replayed"
            (ours, ended), (theirs, also_ended) = first.collect(), second.collect()
            assert ended.returns.tolist() == also_ended.returns.tolist()
            assert all(map(np.array_equal, own_rows([ours["b"]], 2), own_rows([theirs["b"]], 2)))


def test_an_old_gym_envs_time_limit_is_no_termination():
    rows = own_rows([collector_for(build(Teams)).collect().segments["red_1"]], 0)
    assert rows.last.any() and not rows.terminal.any()


def test_a_gymnasium_env_that_only_lists_its_bots_has_one_agent():
    assert build(type("Solo", (Constant,), {"possible_agents": ["me", "bot"]})).agents == ("agent",)


def test_an_env_that_ignores_its_seed_resumes_fresh():
    class Unseeded(Simultaneous):
        def reset(self, seed=None, options=None):
            return super().reset(seed + id(self) // 16 % 997)

    with closing(build(Unseeded)) as env, closing(build(Unseeded)) as other, pytest.warns(rollick.RollickWarning):
        assert collector_for(other).load_state_dict(collector_for(env).state_dict(), range(2)) == "fresh"


@pytest.mark.parametrize("limit", [None, 6])
@pytest.mark.parametrize(("name", "module"), list(zip(BOARD_GAMES, (tictactoe, connect_four), strict=True)))
@pytest.mark.learning
def test_a_compiled_game_is_pettingzoos_move_by_move(name, module, limit):
    ours, theirs = build(name, 4, max_episode_steps=limit), build(module.env, 4, max_episode_steps=limit)
    assert (ours.backend, ours.agents) == (
        "compiled",
        theirs.agents,
    ) and ours.spaces.describe() == theirs.spaces.describe()
    random, outcomes = np.random.default_rng(0), set()
    for env in (ours, theirs):
        env.reset(range(4))
    for _ in range(100 if limit else 400):
        now, other = ours.timestep, theirs.timestep
        assert (now.due == other.due).all() and (now.ended == other.ended).all()
        for field in ("observation", "reward", "first", "last", "terminal", "mask"):
            shown = now.due & ~now.last if field == "mask" else now.due
            np.testing.assert_array_equal(getattr(now, field)[shown], getattr(other, field)[shown], err_msg=field)
        outcomes |= set(now.reward[::2][now.ended].tolist())
        action = (random.random(now.mask.shape) * now.mask).argmax(axis=1)[:, None].astype(np.float32)
        ours.step(action)
        theirs.step(action)
    assert outcomes >= ({0} if limit else {-1, 1})


def test_a_full_board_is_a_draw_and_an_illegal_move_loses():
    env = build("pettingzoo.classic.connect_four_v3:env", 1)
    env.reset([0])
    for column in [
        *(own for pair in ((0, 1), (2, 3), (4, 5)) for own in (*pair * 2, *pair[::-1] * 2, *pair * 2)),
        *[6] * 6,
    ]:
        assert not env.timestep.ended[0]
        env.step(np.full((2, 1), column, np.float32))
    assert env.timestep.terminal.all() and not env.timestep.reward.any()
    for _ in range(8):
        env.step(np.zeros((2, 1), np.float32))
    assert env.timestep.terminal.all() and env.timestep.reward.tolist() == [-1, 0]


@pytest.mark.parametrize("source", ["pettingzoo.classic.tictactoe_v3:env", tictactoe.env])
def test_the_losers_last_move_gets_the_reward_that_arrives_on_the_winners_turn(source):
    env = build(source, 1)
    collector = collector_for(env, rollout=400)
    segments, ended = collector.collect()
    rows = own_rows([segments["player_2"]], 0)
    assert (rows.reward[rows.last] == ended.returns[: rows.last.sum(), 1]).all() and not rows.reward[~rows.last].any()
    assert (rows.reward == -1).sum() > 20 and not rows.first[rows.last].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"possible_agents": ["hider"], "reset": lambda *_, **__: ({"ghost": 0}, {}), "agents": ["ghost"]},
            "'ghost' is not among",
        ),
        ({"possible_agents": []}, "must list every agent"),
        ({"step": lambda *_: (0, 0, True, False, {})}, "must return dicts by agent"),
    ],
)
def test_a_broken_protocol_is_named(change, message):
    with pytest.raises(rollick.InputError, match=message):
        rollick.train(type("Broken", (HideAndSeek,), change), {"threads": 1}, quiet=True)
