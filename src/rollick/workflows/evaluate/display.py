"""What the terminal shows during an evaluation: its progress, and with `--trace` each step."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from rollick.base.errors import count_of
from rollick.collect.evaluation import Quota, Step
from rollick.workflows.console import is_terminal, number, say, sparkline

_LIVE_EVERY_SECONDS, _PLAIN_EVERY_SECONDS = 0.1, 10.0
_MOST_PRINTED, _MOST_PLOTTED, _LONGEST_PLOT, _BAR_WIDTH = 12, 8, 100, 32


def _flat(value: Any, name: str) -> Iterator[tuple[str, float]]:
    """An image counts as its mean."""
    if isinstance(value, dict | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(part, f"{name}.{key}")
    elif (array := np.asarray(value)).dtype == np.uint8 and array.ndim >= 2 and array.size > 256:
        yield f"{name} (mean)", float(array.mean())
    else:
        for place, item in enumerate(array.ravel()[: _MOST_PRINTED + 1].tolist()):
            yield f"{name}[{place}]" if array.size > 1 else name, float(item)


def _listed(values: list[tuple[str, float]]) -> str:
    return " ".join(f"{value:.4g}" for _, value in values[:_MOST_PRINTED]) + " ..." * (len(values) > _MOST_PRINTED)


class Display:
    """On a terminal it is redrawn in place. Elsewhere a long evaluation prints a line now and then."""

    def __init__(self, quota: Quota, *, quiet: bool) -> None:
        self._quota, self._quiet, self._is_live = quota, quiet, is_terminal()
        self._episodes = self._steps = self._step = 0
        self._rewards, self._shown_at = 0.0, time.monotonic()
        self._live: Any = None
        self._plots: dict[str, deque[float]] = {}
        self._plotted_agent: str | None = None

    def trace(self, step: Step, *, names_agents: bool) -> None:
        parts = {"observation": step.observation, "action": step.action, "reward": step.reward, "value": step.value}
        values = {name: list(_flat(value, name)) for name, value in parts.items() if value is not None}
        words = [f"episode {step.episode}", f"step {self._step}", *([step.agent] if names_agents else [])]
        words += [f"{name} {_listed(own)}" for name, own in values.items()]
        say("  ".join(words + ["terminated"] * step.terminated + ["truncated"] * step.truncated))
        self._step, self._plotted_agent = self._step + 1, self._plotted_agent or step.agent
        if self._is_live and step.agent == self._plotted_agent:
            for name, value in (item for own in values.values() for item in own[:_MOST_PLOTTED]):
                self._plots.setdefault(name, deque(maxlen=_LONGEST_PLOT)).append(value)
            self._draw()

    def add_episode(self, reward: float, length: int) -> None:
        self._episodes, self._steps, self._rewards = self._episodes + 1, self._steps + length, self._rewards + reward
        self._step, period = 0, _LIVE_EVERY_SECONDS if self._is_live else _PLAIN_EVERY_SECONDS
        if not self._quiet and (now := time.monotonic()) >= self._shown_at + period:
            self._shown_at = now
            self._draw() if self._is_live else say(self._so_far())

    def _so_far(self) -> str:
        mean = f", mean reward {number(self._rewards / self._episodes)}" if self._episodes else ""
        return f"{count_of(self._episodes, 'episode')}, {count_of(self._steps, 'step')}{mean}"

    def _draw(self) -> None:
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        from rollick.workflows.live import LiveDisplay

        self._live = self._live or LiveDisplay(transient=not self._plots)
        room = self._live.columns - max(map(len, self._plots), default=0) - 54
        width = max(min(room, _LONGEST_PLOT if self._plots else _BAR_WIDTH), 6)
        rows: list[list[Any]] = []
        for name, history in self._plots.items():
            points = list(history)[-width:]
            span = Text.assemble(f"{points[-1]:>9.3g}", (f"  {min(points):.3g} to {max(points):.3g}", "dim"))
            rows.append([Text(name), Text(sparkline(points).ljust(width), "cyan"), span])
        numbers, steps = self._quota
        done = max(self._episodes / len(numbers), self._steps / steps if steps else 0.0)
        self._live.show([*rows, ["played", ProgressBar(1.0, min(done, 1.0), width), Text(self._so_far())]])

    def close(self) -> None:
        if self._live:
            self._draw()
            self._live.close()
