"""An env's info["duration"] changes the discount only if the env or the config says that it is meant to."""

import pytest
from gymnasium.vector import SyncVectorEnv

import rollick
from rollick import InputError
from support.env_probes import TINY, AsAgents, Walk, record


def walk(**metadata):
    return type("Walk", (Walk,), {"metadata": metadata})


forms = pytest.mark.parametrize(
    "form",
    [lambda kind: kind, lambda kind: lambda: SyncVectorEnv([kind] * 2), lambda kind: lambda: AsAgents(kind())],
    ids=["plain", "vector", "agents"],
)


@forms
@pytest.mark.parametrize(
    ("metadata", "setting", "longest"),
    [
        ({}, True, 2.5),
        ({}, False, 1),
        ({"durations": True}, None, 2.5),
        ({"durations": False}, None, 1),
        ({"durations": True}, False, 1),
    ],
)
def test_the_config_decides_and_else_the_env(form, metadata, setting, longest):
    segments, _ = record(form(walk(**metadata)), segments=1, durations=setting)
    assert segments[0].rows.duration.max() == longest


@forms
def test_a_duration_that_nobody_explains_is_refused(form):
    with pytest.raises(
        InputError, match=r'env 0.* reports info\["duration"\] = .*2.5.*durations=true.*durations=false'
    ):
        rollick.train(form(walk()), TINY, quiet=True)


def test_an_evaluation_needs_no_explanation_unless_it_saves_the_steps():
    assert rollick.evaluate(walk(), policy="random", episodes=3).episodes == 3
    with pytest.raises(InputError, match=r"env.durations=true"):
        rollick.evaluate(walk(), policy="random", episodes=3, save="steps.parquet")
