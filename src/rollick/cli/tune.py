"""rollick tune"""

import re
from pathlib import Path
from typing import Any

from rollick.base.errors import InputError
from rollick.cli.output import Json, Lenient, TrustCode, answer
from rollick.cli.train import source_and_overrides


def tune(
    file: str,
    /,
    *settings: str,
    out: Path | None = None,
    lenient: Lenient = False,
    json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Search for the best config, as in: rollick tune CartPole-v1 'algo.lr={grid: [1e-4, 1e-3]}' tune.seeds=3

    Args:
        file: A config in which any value may be a search space, another tool's config, or an env.
        settings: Config keys, as key=value.
        out: The sweep's folder, which must be new. The default is one under runs/.
    """

    def work() -> Any:
        from rollick.workflows.tune import api as workflow

        _check_quoting(settings)
        source, overrides = source_and_overrides(file, settings)
        return workflow.tune(source, overrides, out=out, lenient=lenient, trust_code=trust_code).summary()

    answer(json, work)


def _check_quoting(settings: tuple[str, ...]) -> None:
    """A shell splits a search space at its spaces, or expands its braces."""
    from rollick.config.search_spaces import KINDS

    for setting in settings:
        if match := re.match(rf"([^=]+)=\{{?({'|'.join(KINDS)}):(\[|$)", setting):
            raise InputError(
                f"Write a search space in quotes, with a space after the colon: '{match[1]}={{{match[2]}: [a, b]}}'"
            )
