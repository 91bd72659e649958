"""rollick play"""

from rollick.cli.output import TrustCode
from rollick.workflows.console import notices


def play(
    run: str, /, *settings: str, seat: int = 1, seed: int = 0, stochastic: bool = False, trust_code: TrustCode = False
) -> None:
    """Play a board game against a run's policy, as in: rollick play RUN@champion --seat 2

    Args:
        run: A run folder, RUN@champion, RUN@STEP or a checkpoint folder.
        settings: Env keys to change, as key=value.
        seat: Which player you are. The first is 1.
        seed: Seeds the game, and the policy's sampling.
        stochastic: The policy samples its moves, instead of taking the most likely ones.
    """
    from rollick.config import reading
    from rollick.workflows import play as workflow

    overrides = reading.from_arguments(settings)
    with notices(quiet=False):
        workflow.play(run, overrides, seat=seat, seed=abs(seed) % 2**31, stochastic=stochastic, trust_code=trust_code)
