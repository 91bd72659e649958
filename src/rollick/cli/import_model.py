"""rollick import"""

from pathlib import Path
from typing import Any

from rollick.cli.output import Json, TrustCode, with_json
from rollick.workflows.console import say, short_path


@with_json
def import_model(
    file: str,
    /,
    *settings: str,
    normalizer: Path | None = None,
    out: Path | None = None,
    lenient: bool = False,
    json: Json = False,
    trust_code: TrustCode = False,
) -> Any:
    """Make a run from a Stable-Baselines3 model, as in: rollick import model.zip env=Hopper-v5 --out runs/hopper

    Args:
        file: The .zip that model.save wrote. No code in it is run.
        settings: Config keys, as key=value. env= is needed.
        normalizer: The file that VecNormalize.save wrote, if the model was trained under that.
        out: A new folder for the run. By default one is made under runs/.
        lenient: Import a model even if it will not always act as it did.
    """
    from rollick.config import reading
    from rollick.workflows.importing.api import import_model

    overrides = reading.from_arguments(settings)
    run = import_model(file, overrides, out=out, normalizer=normalizer, lenient=lenient, trust_code=trust_code)
    say(f"The run is in {short_path(run.path)}")
    say(f"  evaluate it:  rollick eval {short_path(run.path)}")
    say(f"  train it on:  rollick resume {short_path(run.path)} stop.steps=100000")
    return run.summary()
