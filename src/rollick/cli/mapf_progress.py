"""What `rollick mapf solve` shows while it improves a solution."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.progress_bar import ProgressBar

from rollick.tasks.mapf.improve import Progress
from rollick.training.interrupts import Interrupts
from rollick.workflows.console import duration, is_terminal, say
from rollick.workflows.live import LiveDisplay

_PLAIN_EVERY_SECONDS = 10.0
_BAR_WIDTH = 24


@contextmanager
def watching(seconds: float) -> Iterator[Callable[[Progress], bool]]:
    """From the first call of the function that it gives, a signal only makes that return True."""
    with Interrupts() as interrupts, ExitStack() as closing:
        live = None
        shown_at = -math.inf

        def watch(progress: Progress) -> bool:
            nonlocal live, shown_at
            if not progress.delays:
                return True
            if shown_at == -math.inf:
                interrupts.hold()
                say(f"Solved. Improving for {duration(seconds)}; Ctrl-C keeps the best solution so far.")
                live = closing.enter_context(LiveDisplay(transient=True)) if is_terminal() else None
            if live or progress.seconds >= shown_at + _PLAIN_EVERY_SECONDS:
                shown_at = progress.seconds
                text = f"{progress.seconds:.0f} s  sum of delays {progress.delays:,}  round {progress.rounds:,}"
                if live:
                    live.show([[ProgressBar(seconds, progress.seconds, _BAR_WIDTH), text]])
                else:
                    say(text)
            return interrupts.requested()

        yield watch
