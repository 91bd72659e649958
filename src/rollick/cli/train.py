"""rollick train"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollick.cli.output import Json, Lenient, TrustCode, with_json


@with_json
def train(
    env_or_file: str,
    /,
    *settings: str,
    out: Path | None = None,
    verbose: bool = False,
    lenient: Lenient = False,
    json: Json = False,
    trust_code: TrustCode = False,
) -> Any:
    """Train a policy, as in: rollick train CartPole-v1 algo.lr=1e-3 seed=3

    Args:
        env_or_file: A Gymnasium id, path/file.py:factory, package.module:factory, or a YAML or JSON config,
            which may also come from rl_games, RLlib or the RL Zoo.
        settings: Config keys, as key=value.
        out: A new folder for the run. By default one is made under runs/.
        verbose: Print the whole config, and every metric of every iteration.
    """
    from rollick.config.implied_workers import BY_COMMAND
    from rollick.workflows import train as workflow

    source, overrides = source_and_overrides(env_or_file, settings)
    token = BY_COMMAND.set(True)
    try:
        run = workflow.train(source, overrides, out=out, trust_code=trust_code, verbose=verbose, lenient=lenient)
    finally:
        BY_COMMAND.reset(token)
    return run.summary()


def source_and_overrides(first: str, settings: Sequence[str]) -> tuple[Any, Any]:
    """Splits the arguments into a config source and overrides. The first may be a setting, as in `env=CartPole-v1`."""
    from rollick.config import reading

    if reading.is_setting(first):
        return {}, reading.from_arguments([first, *settings])
    return first, reading.from_arguments(settings)
