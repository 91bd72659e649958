"""`rollick`, but a learner server kills itself once it has applied its third update, before it replies."""

import os
import signal

from rollick.cli.main import main
from rollick.remote_learner.hosted import Hosted


def apply_and_die(self, work, apply=Hosted.apply):
    reply = apply(self, work)
    if work.request.update == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return reply


if __name__ == "__main__":
    Hosted.apply = apply_and_die
    main()
