"""`rollick`, but a learner server kills itself once it has applied its third update, before it replies."""

import os
import signal

from rollick.cli.main import main
from rollick.remote_learner.served_learner import ServedLearner


def apply_and_die(self, request, *content, apply=ServedLearner._apply):
    reply = apply(self, request, *content)
    if request.update == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return reply


if __name__ == "__main__":
    ServedLearner._apply = apply_and_die
    main()
