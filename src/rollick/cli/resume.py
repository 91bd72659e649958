"""rollick resume"""

from typing import Any

from rollick.cli.output import Json, TrustCode, with_json


@with_json
def resume(
    run: str, /, *settings: str, verbose: bool = False, json: Json = False, trust_code: TrustCode = False
) -> Any:
    """Continue a run or a sweep, as in: rollick resume RUN stop.steps=2e6

    Args:
        run: A run's or a sweep's folder or URI, RUN@best, RUN@STEP or a checkpoint. A URI is downloaded to runs/.
        settings: Config keys to change, as key=value.
        verbose: Print the whole config, and every metric of every iteration.
    """
    from rollick.config import reading
    from rollick.workflows import resume as workflow

    return workflow.resume(run, reading.from_arguments(settings), trust_code=trust_code, verbose=verbose).summary()
