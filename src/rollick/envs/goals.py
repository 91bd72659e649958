"""A goal env's rewards and terminations, as functions of rows of goals, and a check that its steps agree with them."""

from collections.abc import Callable
from typing import Any, Literal, NoReturn

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats
from rollick.base.errors import InputError, brief
from rollick.base.global_random import GlobalRandom
from rollick.data import nesting
from rollick.data.observations import Part, as_given
from rollick.data.spaces import Spaces
from rollick.envs.adapters.adapter import envs_within
from rollick.envs.adapters.gym_envs import GymnasiumEnvs
from rollick.envs.env import Env

GoalFunction = Callable[[Floats, Floats], Doubles]
"""Takes achieved and desired goals, each [row, value], and gives a number for each row."""
_KEY = "algo.replay.hindsight"
_ROUNDING = 1e-5  # relative: goals are stored in float32, and the env may have computed in float64
_MOST_SPARSE_REWARDS = 16
_PROBED_STARTS = 8
_PROBED_PAIRS = [0, 1, 0, 1, 1, 0, 0], [1, 1, 0, 0, 1, 1, 1]
"""Of a first achieved goal, 0, and its desired one, 1.

There are seven, since a goal seldom has that size, so a method that sums over the wrong axis gives the wrong shape.
"""


def goal_parts(spaces: Spaces) -> tuple[Part, Part]:
    """Where the achieved and the desired goal lie in an observation."""
    parts = {part.path: part for part in spaces.observations.parts if not part.is_image}
    achieved = parts.get(("achieved_goal",))
    desired = parts.get(("desired_goal",))
    if not achieved or not desired or nesting.layout(achieved.space) != nesting.layout(desired.space):
        raise InputError(
            f"{_KEY} needs a Dict observation whose achieved_goal and desired_goal are arrays of one shape, and no "
            f"images, but the env has {spaces}. Add those keys, or set {_KEY}=false."
        )
    return achieved, desired


class _MissingInfo(dict[str, Any]):
    """Stands for a step's info, which is not stored. An empty dict would let `info.get` give a wrong answer."""

    was_read = False

    def __bool__(self) -> bool:
        return True

    def _read(self, *_: object) -> NoReturn:
        self.was_read = True
        raise LookupError("a replay buffer keeps no info")

    __getitem__ = __contains__ = __iter__ = __len__ = get = keys = values = items = copy = pop = _read


class _Method:
    """An env's method as a `GoalFunction`. It gets whole batches unless it answers only single goals rightly."""

    def __init__(self, method: Callable[..., Any], name: str, parts: tuple[Part, Part], examples: Floats) -> None:
        self._method = method
        self._name = name
        self._parts = parts
        achieved, desired = (examples[rows] for rows in _PROBED_PAIRS)
        singly, together = (self._probe(achieved, desired, takes_batches) for takes_batches in (False, True))
        answers = together if isinstance(singly, Exception) else singly
        if isinstance(answers, Exception):
            raise self._failure(together if isinstance(together, InputError) else singly)
        self._takes_batches = not isinstance(together, Exception) and np.allclose(together, answers)

    def refuse_if_it_ignores_the_goal(self, achieved: Floats, desired: Floats) -> None:
        """Takes the goals of several episodes' starts, since one may begin at its goal."""
        at_start, at_goal = self(achieved, desired), self(desired, desired)
        is_unchanged = (self(achieved, achieved) == at_start).all() and (self(desired, achieved) == at_goal).all()
        if not is_unchanged or (at_start == at_goal).all():
            return
        message = (
            f"The env's {self._name} ignores its desired_goal argument, so {_KEY} cannot give it another goal. Use "
            "the argument in the place of the env's own goal."
        )
        if self._name == "compute_terminated":
            message += f" If no end depends on the goal, set {_KEY}.ends_at_goal=false."
        raise InputError(message)

    def _probe(self, achieved: Floats, desired: Floats, takes_batches: bool) -> Doubles | Exception:
        self._takes_batches = takes_batches
        try:
            return self(achieved, desired)
        except Exception as error:  # a method that is written for the other shape may raise anything
            return error

    def _failure(self, error: Any) -> Exception:
        if isinstance(error, InputError | NotImplementedError):
            return error
        return InputError(
            f"{_KEY} calls the env's {self._name}(achieved_goal, desired_goal, info), which failed on single goals and "
            f"on batches: {brief(error, 200)}"
        )

    def __call__(self, achieved: Floats, desired: Floats) -> Doubles:
        goals = as_given(self._parts[0], achieved), as_given(self._parts[1], desired)
        info = _MissingInfo()
        try:
            if self._takes_batches and len(achieved):
                given = self._method(*goals, info)
            else:
                given = [self._method(one, other, info) for one, other in zip(*goals, strict=True)]
        finally:  # the method may have caught the error
            if info.was_read:
                raise InputError(
                    f"The env's {self._name} reads info, which {_KEY} does not store. Put what it needs into "
                    f"achieved_goal, or set {_KEY}=false."
                )
        results = np.asarray(given, np.float64).ravel()
        if len(results) != len(achieved) or not np.isfinite(results).all():
            raise InputError(f"The env's {self._name} must give a finite number for each goal, not {brief(given)}.")
        return results


def _first_goals(env: Env, parts: tuple[Part, Part], seed: int) -> Floats:
    """The achieved and the desired goal at the start of an episode."""
    with GlobalRandom(seed):
        env.reset([seed])
    return np.concatenate([part.columns(*env.timestep[:2]) for part in parts])


class Goals:
    """Asks an env that is never stepped, so what depends on an env's state fails `check`."""

    def __init__(self, env: Env, ends_at_goal: bool | Literal["auto"]) -> None:
        if not isinstance(env, GymnasiumEnvs):
            raise InputError(
                f"{_KEY} needs a single-agent Gymnasium env with compute_reward, and no vector env or tensor env. "
                f"Give one such env, of which Rollick makes the copies, or set {_KEY}=false."
            )
        parts = goal_parts(env.spaces)
        starts = np.stack([_first_goals(env, parts, seed) for seed in range(_PROBED_STARTS)])

        def method(name: str) -> _Method | None:
            """The outermost, since a wrapper may have its own. A base class may leave it unimplemented."""
            owners = [layer for layer in envs_within(env.envs[0]) if hasattr(layer, name)]
            if not owners:
                return None
            try:
                found = _Method(getattr(owners[0], name), name, parts, starts[0])
            except NotImplementedError:
                return None
            found.refuse_if_it_ignores_the_goal(starts[:, 0], starts[:, 1])
            return found

        reward = method("compute_reward")
        if reward is None:
            raise InputError(f"{_KEY} needs the env's compute_reward(achieved_goal, desired_goal, info). Define it.")
        self.reward: GoalFunction = reward
        self._ends_at_goal = ends_at_goal
        self._seen_rewards: set[float] = set()
        self._rounding = _ROUNDING if parts[0].space.dtype.kind == "f" else 0.0
        self._terminated = method("compute_terminated") if ends_at_goal == "auto" else None

    def ends(self, achieved: Floats, desired: Floats) -> Flags:
        """Whether an episode terminates because of these goals."""
        if self._terminated:
            return self._terminated(achieved, desired).astype(bool)
        if self._ends_at_goal is True:
            return np.equal(self.reward(achieved, desired), self.reward(achieved, achieved))
        return np.zeros(len(achieved), bool)

    def check(self, achieved: Floats, desired: Floats, reward: Floats, terminal: Flags) -> None:
        """Refuses an env whose steps, which led to these goals, are not what relabelling would make of them."""
        differs = self._differs(self.reward, achieved, desired, reward)
        if differs.any():
            computed = self.reward(achieved, desired)[differs][0]
            raise InputError(
                f"A step's reward was {reward[differs][0]:g}, but compute_reward gives {computed:g} for its goals, so "
                f"{_KEY} would learn from two different rewards. A wrapper that changes rewards or goals needs its "
                "own compute_reward, which may depend on the goals alone. To scale or shift rewards, use algo.reward."
            )
        if self._ends_at_goal is True:
            self._seen_rewards.update(reward.tolist())
        if len(self._seen_rewards) > _MOST_SPARSE_REWARDS:
            raise InputError(
                f"{_KEY}.ends_at_goal=true tells success from a sparse reward, but this env's has more than "
                f"{_MOST_SPARSE_REWARDS} values. Leave that key out, and define "
                "compute_terminated(achieved_goal, desired_goal, info)."
            )
        if self._ends_at_goal is not False:
            self._check_terminations(achieved, desired, terminal)

    def _check_terminations(self, achieved: Floats, desired: Floats, terminal: Flags) -> None:
        differs = self._differs(self.ends, achieved, desired, terminal)
        if (differs & ~terminal).any():
            source = "compute_terminated" if self._terminated else f"{_KEY}.ends_at_goal=true"
            raise InputError(
                f"An episode went on, though by {source} it had terminated. Correct that, or if reaching a goal ends "
                f"no episode, set {_KEY}.ends_at_goal=false."
            )
        # Any other end is a failure, whatever the goal, if `ends` knows of success. An inherited method may not.
        if not self.ends(desired[differs], desired[differs]).all():
            raise InputError(
                f"An episode terminated, and {_KEY} cannot tell whether it would have with another goal. Set "
                f"{_KEY}.ends_at_goal=true if reaching the goal ends an episode, or false if no end depends on the "
                "goal. Or have the env's compute_terminated(achieved_goal, desired_goal, info) say so."
            )

    def _differs(
        self, function: Callable[[Floats, Floats], Any], achieved: Floats, desired: Floats, observed: Any
    ) -> Flags:
        """Where `function` does not give what was observed, even with rounding errors in the achieved goal."""
        computed = np.asarray(function(achieved, desired), np.float64)
        margin = _ROUNDING * abs(observed)
        least, most = computed - margin, computed + margin
        differs: Flags = (observed < least) | (observed > most)
        if not differs.any() or not self._rounding:
            return differs
        rows = np.flatnonzero(differs)
        achieved, desired = achieved[rows], desired[rows]
        errors = self._rounding * np.maximum(abs(achieved), abs(desired))
        in_one_value = (errors * one_hot for one_hot in np.eye(errors.shape[1], dtype=np.float32))
        towards_the_goal = errors * np.sign(desired - achieved)
        for nudge in (*in_one_value, towards_the_goal):
            changes = [function(achieved + sign * nudge, desired) - computed[rows] for sign in (-1, 1)]
            least[rows] += np.min(changes, 0, initial=0)
            most[rows] += np.max(changes, 0, initial=0)
        is_outside: Flags = (observed < least) | (observed > most)
        return is_outside
