"""Faults that show when the same episodes are played again with one thing changed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from rollick.envs.env import Env, Resumed
from rollick.runs import trees
from rollick.workflows.check.findings import Finding
from rollick.workflows.check.play import RandomRollout, plain_envs

_TICKS, _ENOUGH_TICKS = 300, 50
_OTHER_SEEDS, _ENOUGH_STARTS = (2, 3, 4), 20
_PLAYS = 5 + len(_OTHER_SEEDS)
_USE_NP_RANDOM = "Call super().reset(seed=seed) in reset, and draw only from self.np_random."
_SHARED_STATE = Finding(
    "warning",
    "shared_state",
    "The copies share state: one's results changed with another's seed and actions.",
    "Keep all state on self, in objects made in __init__ or reset, not in the class or the module.",
)
_SHARED_GENERATORS = Finding(
    "note",
    "shared_state",
    "The copies draw from the global np.random or random. Rollick seeds those, but the results then depend on "
    "env.count and workers.count too.",
    _USE_NP_RANDOM,
)


def repeat_episodes(table: RandomRollout, seconds: float) -> Iterator[Finding]:
    def play(**changed: int) -> Any:
        return table.play(_TICKS, seconds / _PLAYS, **changed)

    play(seed=0, actions=0, others=0)  # what an env does once, such as building its world, is not held against it
    first = play()
    uses_globals = table.collector.global_random.was_drawn_from()
    if not first.matches(play()):
        yield Finding(
            "warning",
            "not_repeatable",
            "The same seed and actions gave other results, so runs cannot be repeated: a generator is not seeded, or "
            "state outlives a reset or is shared by the copies.",
            f"{_USE_NP_RANDOM} Set all of an episode's state anew in reset, on self.",
        )
        return  # any other comparison would differ too
    # A vector env may well draw for all its copies from one generator.
    if plain_envs(table.env) and not first.matches(play(others=2)):
        yield _SHARED_GENERATORS if uses_globals else _SHARED_STATE
    is_long = len(first.actions) >= _ENOUGH_TICKS
    other = play(actions=2)
    if is_long and first.matches(other) and any(map(bytes.__ne__, first.actions, other.actions)):
        yield Finding(
            "warning",
            "actions_ignored",
            f"Other actions changed no observation and no reward in {len(other.actions)} steps.",
            "See that step uses its action. It is a NumPy integer or array, so `is` and isinstance(action, int) fail.",
        )
    reseeded = [play(seed=seed) for seed in _OTHER_SEEDS]
    if is_long and all(map(first.matches, reseeded)):
        yield Finding(
            "note",
            "seeds_ignored",
            "Every seed gives the same episodes, so a policy can learn one by heart.",
            f"If the env is meant to be random, it seeds itself with a constant. {_USE_NP_RANDOM}",
        )
    starts = table.seen.later_starts
    seeded_starts = {trace.moments[0] for trace in (first, *reseeded)}
    if len(starts) >= _ENOUGH_STARTS and len(set(starts)) == 1 and len(seeded_starts) > 2:
        yield Finding(
            "warning",
            "episodes_alike",
            "Every episode after the first starts alike: reset(seed=None) seeds the generator with a constant.",
            _USE_NP_RANDOM,
        )


def try_resume(build: Callable[[], Env], seconds: float, findings: list[Finding]) -> Resumed:
    """Saves envs in mid-course as a checkpoint does, loads others from that, and sees whether they go on alike."""
    with closing(build()) as env:
        table = RandomRollout(env)
        table.play(_TICKS, seconds / 4)
        try:
            saved = trees.pack(table.collector.state_dict())
        except Exception as error:
            return _fresh(findings, f"The envs' state cannot be saved: {error}.")
        table.player.seed(2, 2)
        unbroken = table.play_on(_TICKS, seconds / 4)
    with closing(build()) as env:
        table = RandomRollout(env)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                resumed = table.collector.load_state_dict(trees.unpack(saved), range(env.count))
            except Exception as error:
                return _fresh(findings, f"The envs' state cannot be loaded: {error!r}.")
        if resumed == "fresh":
            said = [str(each.message) for each in caught if each.category.__module__.startswith("rollick")]
            cause = said[0].partition(". New ")[0].rstrip(".") + "." if said else ""
            return _fresh(findings, cause, can_mend=env.backend == "custom" or plain_envs(env) is not None)
        table.player.seed(2, 2)
        if not unbroken.matches(table.play_on(_TICKS, seconds / 4)):
            message = f"A resume would be reported as {resumed}, but the env then takes another course."
            mend = "Give it state_dict and load_state_dict that cover all that changes, random generators included."
            findings.append(Finding("warning", "resume_differs", message, mend))
    return resumed


def _fresh(findings: list[Finding], cause: str, *, can_mend: bool = True) -> Resumed:
    mend = "For an exact resume, give the env state_dict() and load_state_dict(), with arrays and plain values."
    mend = mend if can_mend else "All learning state is kept, so this matters only if runs must repeat exactly."
    findings.append(Finding("note", "resume_fresh", f"A resume would start new episodes. {cause}".strip(), mend))
    return "fresh"
