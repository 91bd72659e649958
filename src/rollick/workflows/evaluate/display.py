"""What the terminal shows during an evaluation: its progress, and with `--trace` each step."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from rollick.base.errors import count_of
from rollick.collect.evaluation import Quota, Step
from rollick.workflows.console import is_terminal, number, say, sparkline

_LIVE_EVERY_SECONDS = 0.1
_PLAIN_EVERY_SECONDS = 10.0
_MAX_PRINTED = 12
_MAX_PLOTTED = 8
_PLOT_WIDTH = 100
_BAR_WIDTH = 32


def _flat(value: Any, name: str) -> Iterator[tuple[str, float]]:
    """The first few numbers of an observation or action, each with a name. An image counts as its mean."""
    if isinstance(value, dict | tuple):
        for key, part in (value if isinstance(value, dict) else dict(enumerate(value))).items():
            yield from _flat(part, f"{name}.{key}")
    elif (array := np.asarray(value)).dtype == np.uint8 and array.ndim >= 2 and array.size > 256:
        yield f"{name} (mean)", float(array.mean())
    else:
        for index, item in enumerate(array.ravel()[: _MAX_PRINTED + 1].tolist()):
            yield f"{name}[{index}]" if array.size > 1 else name, float(item)


class Display:
    """On a terminal it is redrawn in place. Elsewhere a long evaluation prints a line now and then."""

    def __init__(self, quota: Quota, *, quiet: bool) -> None:
        self._quota = quota
        self._quiet = quiet
        self._is_live = is_terminal()
        self._episodes = self._steps = self._step = 0
        self._reward_sum = 0.0
        self._shown_at = time.monotonic()
        self._live: Any = None
        self._plots: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_PLOT_WIDTH))
        self._plotted_agent: str | None = None

    def trace(self, step: Step, *, show_agent: bool) -> None:
        self._plotted_agent = self._plotted_agent or step.agent
        is_plotted = self._is_live and step.agent == self._plotted_agent
        words = [f"episode {step.episode}", f"step {self._step}", *([step.agent] if show_agent else [])]
        for part in ("observation", "action", "reward", "value"):
            if getattr(step, part) is None:
                continue
            numbers = list(_flat(getattr(step, part), part))
            text = " ".join(f"{value:.4g}" for _, value in numbers[:_MAX_PRINTED])
            words.append(f"{part} {text}{' ...' if len(numbers) > _MAX_PRINTED else ''}")
            if is_plotted:
                for name, value in numbers[:_MAX_PLOTTED]:
                    self._plots[name].append(value)
        say("  ".join(words + [flag for flag in ("terminated", "truncated") if getattr(step, flag)]))
        self._step += 1
        if is_plotted:
            self._draw()

    def add_episode(self, reward: float, length: int) -> None:
        self._episodes += 1
        self._steps += length
        self._reward_sum += reward
        self._step = 0
        period = _LIVE_EVERY_SECONDS if self._is_live else _PLAIN_EVERY_SECONDS
        if not self._quiet and (now := time.monotonic()) >= self._shown_at + period:
            self._shown_at = now
            if self._is_live:
                self._draw()
            else:
                say(self._so_far())

    def _so_far(self) -> str:
        mean = f", mean reward {number(self._reward_sum / self._episodes)}" if self._episodes else ""
        return f"{count_of(self._episodes, 'episode')}, {count_of(self._steps, 'step')}{mean}"

    def _draw(self) -> None:
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        from rollick.workflows.live import LiveDisplay

        self._live = self._live or LiveDisplay(transient=not self._plots)
        room = self._live.columns - max(map(len, self._plots), default=0) - 54
        width = max(min(room, _PLOT_WIDTH if self._plots else _BAR_WIDTH), 6)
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
