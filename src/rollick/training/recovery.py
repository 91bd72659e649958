"""Keeps track of what a failure has harmed, and so of what `Trainer.rescue` can still save."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rollick.base.errors import RunError, brief
from rollick.training.interrupts import Interrupts, Terminated, exception_for


class Recovery:
    """Every run has one. An exception that passes through one of its contexts leaves that one's flags set."""

    is_closed = False
    is_broken = False
    """Whether an iteration is under way or has failed. Only `rescue` and `close` then work."""
    can_rescue = False
    """Whether it was the envs or a learner server that failed, which leaves the learner whole."""
    has_failed_to_write = False
    """So that `rescue` repeats no write that failed, or that Ctrl-C gave up."""

    def __init__(self, interrupts: Interrupts) -> None:
        self.interrupts = interrupts

    def check_usable(self) -> None:
        if self.is_closed:
            raise RunError("This trainer is closed. Trainer.restore(path) continues its run.")
        if self.is_broken:
            raise RunError(
                "This trainer is in the middle of a step, or its last one failed. Use Trainer.restore(path)."
            )

    @contextmanager
    def around_iteration(self) -> Iterator[None]:
        self.is_broken = True
        self.has_failed_to_write = False
        yield
        self.is_broken = False

    @contextmanager
    def around_envs(self) -> Iterator[None]:
        """For work that runs the envs and leaves the learner alone. The watchdog ends it if it hangs after a signal."""
        was_broken = self.is_broken
        self.is_broken = self.can_rescue = True
        try:
            with self.interrupts.watchdog.watching(True):
                yield
        except Terminated:
            raise
        except (Exception, SystemExit) as error:
            self.blame_the_signal(error)
            raise
        self.is_broken = was_broken
        self.can_rescue = False

    def blame_the_signal(self, error: BaseException) -> None:
        """A signal that goes to the whole job also ends the processes that the envs or the learner talk to."""
        if self.interrupts.requested():
            logging.getLogger("rollick").info("After the signal: %s", brief(error, 200))
            raise exception_for(self.interrupts.signal_number) from error
