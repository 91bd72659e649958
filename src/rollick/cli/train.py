"""rollick train"""

from pathlib import Path
from typing import Any

from rollick.cli.output import Json, TrustCode, answer


def train(
    env_or_file: str,
    /,
    *settings: str,
    out: Path | None = None,
    verbose: bool = False,
    json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Train a policy, as in: rollick train CartPole-v1 algo.lr=1e-3 seed=3

    Args:
        env_or_file: A Gymnasium id, path/file.py:factory, package.module:factory, or a YAML or JSON config.
        settings: Config keys, as key=value.
        out: The run's folder, which must be new. The default is one under runs/.
        verbose: Print the whole config, and every metric of every iteration.
    """

    def work() -> Any:
        from rollick.training import layers
        from rollick.workflows import train as workflow

        keys_only = layers.is_setting(env_or_file)
        overrides = layers.from_arguments([env_or_file, *settings] if keys_only else settings)
        source: str | dict[str, Any] = {} if keys_only else env_or_file
        return workflow.train(source, overrides, out=out, trust_code=trust_code, verbose=verbose).summary()

    answer(json, work)
