"""rollick/MapfOrder-v0, and the policy that is trained on it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import rollick
from rollick import InputError
from rollick.tasks.mapf import files, orders
from rollick.tasks.mapf.env import MapfOrder
from rollick.tasks.mapf.features import COLUMNS
from rollick.tasks.mapf.generate import generate
from rollick.tasks.mapf.instance import Problem
from rollick.tasks.mapf.network import OrderNetwork
from rollick.tasks.mapf.one_pass import Pass
from rollick.tasks.mapf.solving import Settings, solve
from support.mapf_tools import drawn
from support.run_tools import assert_same_results, resume

ENV = "rollick/MapfOrder-v0"
SMALL = {"size": 8, "agents": [18, 22], "capacity": 24}


def train(settings):
    small = {"env.kwargs": SMALL, "env.count": 4, "algo.rollout": 16, "algo.minibatch": 32, "threads": 1}
    return rollick.train(ENV, small | settings, quiet=True)


def test_each_agent_is_picked_once_and_the_return_counts_those_that_collide():
    env, random, endings = MapfOrder(1, **SMALL | {"agents": [8, 20]}), np.random.default_rng(0), set()
    env.reset([0])
    for _ in range(30):
        now, total = env.timestep, 0
        waiting = set(np.flatnonzero(now.mask[0]))
        assert now.first[0] and waiting == set(range(len(waiting))) and 8 <= len(waiting) <= 20
        while waiting:
            assert set(np.flatnonzero(now.mask[0])) == waiting and not now.last[0]
            waiting.remove(agent := random.choice(sorted(waiting)))
            env.step(np.full((1, 1), agent, np.float32))
            total += now.reward[0]
        colliding = env.infos[0]["colliding_agents"]
        assert now.terminal[0] and total == (-colliding or 20) and env.infos[0]["solved"] == (colliding == 0)
        endings.add(colliding == 0)
        env.step(np.zeros((1, 1), np.float32))
    assert endings == {True, False}


def test_an_evaluation_takes_each_map_of_a_folder_once_and_scores_it_as_solve_does():
    generate(Path("maps"), 8, 0.2, 12, 0)
    instances = [files.read_instance(*paths, 20) for paths in files.find_scenarios(Path("maps"))]
    colliding = [solve(case, orders.named("longest-first"), Settings(None)).colliding_agents for case in instances]
    settings = {"env.kwargs": {"folder": "maps", "agents": 20}, "env.count": 5}
    result = rollick.evaluate(ENV, settings, policy=orders.longest_first, episodes=12, quiet=True)
    assert sorted(result.returns) == sorted(-count or 20 for count in colliding) and len(set(colliding)) > 2


@pytest.mark.parametrize(("size", "agents"), [(6, 14), (20, 90)])
def test_the_network_and_its_numpy_twin_agree_whatever_the_agents_number_and_order(size, agents):
    torch.manual_seed(0)
    network, planning = OrderNetwork(Box(0, 1, (3, len(COLUMNS))), 3), Pass(Problem(drawn(0, size, agents=agents)))
    torch.nn.init.normal_(network.score.weight)
    for agent in range(0, agents, 3):
        planning.plan(agent)
    rows, waiting, shuffled = planning.observe(), planning.unplanned, np.random.default_rng(0).permutation(agents)
    logits, values = (part.detach().numpy() for part in network(torch.tensor(np.stack([rows, rows[shuffled]]))))
    twin = orders.logits(
        {name: array.numpy() for name, array in network.state_dict(prefix="module.").items()}, rows[waiting]
    )
    np.testing.assert_allclose(logits[0, waiting], twin, atol=1e-4)
    np.testing.assert_allclose(logits[1], logits[0, shuffled], atol=1e-4)
    np.testing.assert_allclose(values[1], values[0], atol=1e-5)
    assert twin.std() > 0.1


@pytest.mark.learning
def test_a_run_resumes_exactly_in_the_middle_of_a_pass():
    resumed = resume(train({"stop.iterations": 2}), 4)
    assert resumed.resume == "exact"
    assert_same_results(resumed, train({"stop.iterations": 4}))


@pytest.mark.learning
@pytest.mark.slow
def test_demonstrations_teach_an_order_that_carries_over_to_more_agents():
    rollick.evaluate(ENV, {"env.kwargs": SMALL}, policy=orders.longest_first, episodes=20, save="d.parquet", quiet=True)
    run = train({"data": "d.parquet", "stop.iterations": 40})
    order, ranks = orders.of_run(str(run.path)), []
    for seed in range(10):
        planning = Pass(Problem(drawn(seed, 16, agents=60)))
        distances = planning.problem.shortest
        ranks.append(np.mean(distances <= distances[order(planning, None)]))
    assert np.mean(ranks) > 0.9


@pytest.mark.learning
@pytest.mark.slow
def test_the_shipped_policy_beats_the_best_heuristics_on_fresh_maps():
    instances, solved = [drawn([7, seed], 16, 0.2, 65) for seed in range(40)], {}
    for name in ("learned", "least-paths-on-gate", "most-gates-on-path", "longest-first"):
        solved[name] = sum(not solve(case, orders.named(name), Settings(None)).colliding_agents for case in instances)
    assert solved.pop("learned") >= max(solved.values()) + 8


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        *(({"agents": value}, "env.kwargs.agents") for value in (0, 1.5, [9, 3], [1, 2, 3], "many", True)),
        ({"capacity": 0}, "env.kwargs.capacity"),
        ({"size": 8}, "do not fit"),
        ({"size": "big"}, "size"),
        ({"density": 0.9}, "density"),
        ({"folder": "absent"}, "absent is not a folder"),
    ],
    ids=str,
)
def test_bad_kwargs_are_refused(kwargs, message):
    with pytest.raises(InputError, match=message):
        rollick.train(ENV, {"env.kwargs": kwargs}, quiet=True)
