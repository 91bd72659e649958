"""Finds problems that appear when the same episodes are repeated with one thing changed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from rollick.envs.env import Env, Resumed
from rollick.runs import trees
from rollick.workflows.check.findings import Finding
from rollick.workflows.check.rollout import RandomRollout, Trace, plain_envs

_TICKS, _ENOUGH_TICKS = 300, 50
_OTHER_SEEDS = (2, 3, 4)
_ENOUGH_STARTS = 20
_RUNS = 5 + len(_OTHER_SEEDS)
_USE_NP_RANDOM = "Call super().reset(seed=seed) in reset, and draw only from self.np_random."
_SHARED_STATE = Finding(
    "warning",
    "shared_state",
    "The copies share state: one env's results changed when another got a different seed and actions.",
    "Keep all state on self, in objects made in __init__ or reset, not in the class or the module.",
)
_SHARED_GENERATORS = Finding(
    "note",
    "shared_state",
    "The copies draw from the global np.random or random. Rollick seeds those, but the results then depend on "
    "env.count and workers.count too.",
    _USE_NP_RANDOM,
)


def repeat_episodes(rollout: RandomRollout, seconds: float) -> Iterator[Finding]:
    def run(**changed: int) -> Trace:
        return rollout.run(_TICKS, seconds / _RUNS, **changed)

    run(seed=0, actions=0, others=0)  # an env may do something only once, such as building its world
    first = run()
    uses_globals = rollout.collector.global_random.was_drawn_from()
    if not first.matches(run()):
        yield Finding(
            "warning",
            "not_repeatable",
            "The same seed and actions gave other results, so runs cannot be repeated: a generator is not seeded, or "
            "state outlives a reset or is shared by the copies.",
            f"{_USE_NP_RANDOM} Set all of an episode's state in reset, on self.",
        )
        return  # any other comparison would differ too
    # A vector env may well draw for all its copies from one generator.
    if plain_envs(rollout.env) and not first.matches(run(others=2)):
        yield _SHARED_GENERATORS if uses_globals else _SHARED_STATE
    is_long = len(first.actions) >= _ENOUGH_TICKS
    other = run(actions=2)
    if is_long and first.matches(other) and any(map(bytes.__ne__, first.actions, other.actions)):
        yield Finding(
            "warning",
            "actions_ignored",
            f"Different actions gave the same observations and rewards for {len(other.actions)} steps.",
            "Check that step uses its action. It is a NumPy value, so `is` and isinstance(action, int) fail.",
        )
    reseeded = [run(seed=seed) for seed in _OTHER_SEEDS]
    if is_long and all(map(first.matches, reseeded)):
        yield Finding(
            "note",
            "seeds_ignored",
            "Every seed gives the same episodes, so a policy can memorise them.",
            f"If the env is meant to be random, look for a constant seed in it. {_USE_NP_RANDOM}",
        )
    starts = rollout.stats.unseeded_starts
    seeded_starts = {trace.steps[0] for trace in (first, *reseeded)}
    if len(starts) >= _ENOUGH_STARTS and len(set(starts)) == 1 and len(seeded_starts) > 2:
        yield Finding(
            "warning",
            "episodes_alike",
            "Every episode after the first starts in the same state, as if reset(seed=None) used a constant seed.",
            _USE_NP_RANDOM,
        )


def try_resume(opened: Callable[[], AbstractContextManager[Env]], seconds: float, findings: list[Finding]) -> Resumed:
    """Saves envs in mid-episode as a checkpoint does, loads that into new ones, and compares how they continue."""
    with opened() as env:
        rollout = RandomRollout(env)
        rollout.run(_TICKS, seconds / 4)
        try:
            saved = trees.pack(rollout.collector.state_dict())
        except Exception as error:
            return _fresh(findings, f"The envs' state cannot be saved: {error}.")
        original = rollout.continue_episodes(_TICKS, seconds / 4, actions=2, others=2)
    with opened() as env:
        rollout = RandomRollout(env)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                resumed = rollout.collector.load_state_dict(trees.unpack(saved), range(env.count))
            except Exception as error:
                return _fresh(findings, f"The envs' state cannot be loaded: {error!r}.")
        if resumed == "fresh":
            messages = [str(each.message) for each in caught if each.category.__module__.startswith("rollick")]
            cause = messages[0].partition(". New ")[0].rstrip(".") + "." if messages else ""
            return _fresh(findings, cause, can_fix=env.backend == "custom" or plain_envs(env) is not None)
        if not original.matches(rollout.continue_episodes(_TICKS, seconds / 4, actions=2, others=2)):
            message = f"A resume would be reported as {resumed}, but the env continues differently after it."
            fix = "Give the env state_dict() and load_state_dict() that cover all its state, random generators too."
            findings.append(Finding("warning", "resume_differs", message, fix))
    return resumed


def _fresh(findings: list[Finding], cause: str, *, can_fix: bool = True) -> Resumed:
    fix = "For an exact resume, give the env state_dict() and load_state_dict(), with arrays and plain values."
    if not can_fix:
        fix = "None is needed unless runs must repeat exactly, since all learning state is kept."
    findings.append(Finding("note", "resume_fresh", f"A resume would start new episodes. {cause}".strip(), fix))
    return "fresh"
