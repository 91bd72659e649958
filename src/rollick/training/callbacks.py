"""Callbacks: the user's own code, called during training and evaluation."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollick.base import imports
from rollick.base.config import CodeConfig
from rollick.base.errors import InputError, brief
from rollick.base.secret_values import arguments_from
from rollick.collect.collector import Collected
from rollick.collect.episodes import Episode
from rollick.collect.evaluation import Step
from rollick.config.changes import Change

OBJECTS = "callback_objects"
"""The key of run.json that names the classes of those given in `callbacks=`."""
_RESERVED = {"steps", "iteration", "seconds", "updates", "episodes", "length_mean"}
_RESERVED |= {"reward_mean", "reward_max", "reward_min"}
_IN_TRAINING = ("on_episode_end", "on_iteration", "on_checkpoint")
_FOR_SB3 = "In the place of Stable-Baselines3's callbacks, use the keys eval, checkpoint and stop, or on_iteration."


class Callback:
    """Override the methods that you need. One that you leave alone costs nothing."""

    trainer: Any = None
    """The Trainer, while training."""
    _callback_list: "CallbackList | None" = None

    def on_episode_end(self, episode: Episode) -> None:
        """Called for each finished episode. In training, that is just before the iteration's update."""

    def on_iteration(self, metrics: dict[str, Any]) -> None:
        """Called after each update, with the line that is about to go to metrics.jsonl."""

    def on_checkpoint(self, path: Path) -> None:
        """Called when a checkpoint is whole."""

    def on_step(self, step: Step) -> None:
        """Called for each step of an evaluation."""

    def log(self, name: str, value: float) -> None:
        """Adds a metric to this iteration. Several values under one name are averaged."""
        if not isinstance(name, str) or name in _RESERVED:
            raise InputError(f"A callback cannot log a metric called {name!r}. Choose another name.")
        is_single = hasattr(value, "item") and math.prod(np.shape(value)) == 1  # an array or a tensor
        number = value.item() if is_single else value  # type: ignore[attr-defined]
        if not isinstance(number, numbers.Real):
            raise InputError(f"A callback logged {brief(value)} as {name}, but a metric is one number.")
        self._attached().logged.setdefault(name, []).append(float(number))

    def stop(self) -> None:
        """Ends the run after this iteration, with a checkpoint; or ends an evaluation."""
        self._attached().stop_requested = True

    def _attached(self) -> "CallbackList":
        if self._callback_list is None:
            raise InputError("log() and stop() work only in a callback's on_... methods.")
        return self._callback_list


class CallbackList:
    """The callbacks of one run or evaluation, sorted by what they listen to."""

    def __init__(self, named: Iterable[str | CodeConfig], given: Sequence[Callback] | Callback, trainer: Any) -> None:
        self.objects = tuple(given) if isinstance(given, Sequence) else (given,)
        self.object_names = [type(callback).__name__ for callback in self.objects]
        self._are_given = given != ()  # the default, unlike an empty list, does not say that none are wanted
        self._all = callbacks = [*map(_build, named), *self.objects]
        for callback in callbacks:
            if not isinstance(callback, Callback):
                hint = f" {_FOR_SB3}" if hasattr(callback, "_on_step") else ""
                raise InputError(f"callbacks: {brief(callback)} is not an instance of rollick.Callback.{hint}")
            callback._callback_list = self
            callback.trainer = trainer
        self.logged: dict[str, list[float]] = {}
        self.stop_requested = False

        def listening(event: str) -> list[Callable[[Any], None]]:
            return [getattr(callback, event) for callback in callbacks if _listens(callback, event)]

        self.on_episode_end = listening("on_episode_end")
        self.on_iteration = listening("on_iteration")
        self.on_checkpoint = listening("on_checkpoint")
        self.on_step = listening("on_step")
        self.can_log = bool(self.on_episode_end or self.on_iteration or self.on_checkpoint)
        """Whether any callback is called in training, and so may log a metric."""

    def refuse_unheard(self, *, named_too: bool) -> None:
        """Refuses one that waits for steps, and that training would never call. A stored run may name such a one."""
        for callback in self._all if named_too else self.objects:
            waits_for_steps = _listens(callback, "on_step") or hasattr(callback, "_on_step")
            if waits_for_steps and not any(_listens(callback, event) for event in _IN_TRAINING):
                raise InputError(
                    f"callbacks: training would never call {type(callback).__name__}, since on_step is only for "
                    "rollick.evaluate and rollick eval. Use on_iteration(metrics), which follows each update, or "
                    "on_episode_end(episode). For what must see each step, use a wrapper around the env."
                )

    def changes_since(self, record: Mapping[str, Any], *, config_has_changed: bool) -> tuple[Change, ...]:
        """For a resume of the run with this run.json. Objects cannot be stored, so it refuses to drop them unasked."""
        before = record.get(OBJECTS) or []
        if before and not self._are_given and not config_has_changed:
            raise InputError(
                f"This run was given objects in callbacks=, which cannot be stored: {brief(before)}. Pass them again "
                "in callbacks=, or name them as in callbacks=[hooks.py:Name]. To go on without them: callbacks=[]"
            )
        return () if before == self.object_names else (Change((OBJECTS,), before, self.object_names),)

    def announce_episodes(self, results: Sequence[Collected], first_id: int, agents: Sequence[str]) -> None:
        if not self.on_episode_end:
            return
        for _, finished in results:
            ids = range(first_id, first_id + len(finished.length))
            for episode in finished._replace(numbers=()).episodes(ids, agents):
                notify(self.on_episode_end, episode)
            first_id = ids.stop

    def release(self) -> None:
        """A Run keeps the objects, which must not keep the trainer's replay buffer in memory."""
        for callback in self.objects:
            if callback._callback_list is self:
                callback.trainer = None

    def logged_means(self) -> dict[str, float]:
        return {name: sum(values) / len(values) for name, values in self.logged.items()}


def _listens(callback: Callback, event: str) -> bool:
    return getattr(getattr(callback, event), "__func__", None) is not getattr(Callback, event)


def notify(listeners: list[Callable[[Any], None]], event: object) -> None:
    for listener in listeners:
        listener(event)


def _build(entry: str | CodeConfig) -> Callback:
    code = CodeConfig(id=entry) if isinstance(entry, str) else entry
    kind = imports.import_object(code.id, "callbacks")
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise InputError(f"callbacks: {code.id} is not a subclass of rollick.Callback.")
    imports.check_arguments(kind, code.id, "callbacks: kwargs", kwargs=code.kwargs)
    return kind(**arguments_from(code.kwargs, "callbacks"))
