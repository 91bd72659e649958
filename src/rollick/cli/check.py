"""rollick check"""

import shutil
import sys
import textwrap
from collections import Counter
from typing import TYPE_CHECKING, Any

from rollick.base.errors import InputError, count_of
from rollick.cli.output import Json, Lenient, TrustCode, answer, show
from rollick.cli.train import source_and_overrides
from rollick.workflows.console import duration, notices

if TYPE_CHECKING:
    from rollick.workflows.check.api import Check
    from rollick.workflows.check.speed import Speed

_LABEL_WIDTH = 9
_MIN_WIDTH, _MAX_WIDTH = 60, 110
_RESUMED = {
    "exact": "a resumed run continues as if it had never stopped",
    "replayed": "a resumed run restores the running episodes by replaying their actions",
    "fresh": "a resumed run keeps what it has learned, but starts new episodes",
}


def check(
    env_or_file: str,
    /,
    *settings: str,
    seconds: float = 10.0,
    lenient: Lenient = False,
    json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Test an env for common mistakes and time it, as in: rollick check my_env.py:make

    Args:
        env_or_file: What train takes: a Gymnasium id, path/file.py:factory, package.module:factory, or a config.
        settings: Config keys, as key=value.
        seconds: About the longest time to run the env for. Give a slow env more, so that rare problems show.
    """

    def work() -> Any:
        from rollick.workflows.check import api as workflow

        with notices(quiet=False):
            result = workflow.check(
                *source_and_overrides(env_or_file, settings), seconds=seconds, lenient=lenient, trust_code=trust_code
            )
        if not json:
            show(describe(result))
        return result.summary()

    if not answer(json, work)["ok"]:
        sys.exit(InputError.exit_status)


def describe(result: "Check") -> str:
    backend = "compiled with Numba" if result.backend == "compiled" else f"backend: {result.backend}"
    actions = "random actions that its masks allow" if result.action_masks else "random actions"
    episodes = count_of(result.episodes or 0, "episode")
    facts = {
        "env": result.backend and f"{result.env} ({backend})",
        "spaces": result.spaces,
        "network": result.network,
        "tested": result.steps and f"{count_of(result.steps, 'step')} and {episodes}, with {actions}",
        "resume": result.resume and f"{result.resume}: {_RESUMED[result.resume]}",
    }
    blocks = [[_labelled(label, text) for label, text in facts.items() if text]]
    for finding in result.findings:
        blocks.append([_labelled(finding.level, finding.message + (finding.mend and f"\nFix: {finding.mend}"))])
    if result.speed:
        blocks.append(_speed_lines(result.speed))
    levels = Counter(finding.level for finding in result.findings)
    counts = ", ".join(count_of(count, level) for level, count in levels.items()) or "No problems found"
    blocks.append([f"{counts}. {'Nothing blocks training.' if result.ok else 'Training would fail.'}"])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _speed_lines(speed: "Speed") -> list[str]:
    total = sum(speed.seconds_per_step.values())
    parts = {
        name: f"{name:<8}{_time(cost):>8} per step {cost / total:>4.0%}"
        for name, cost in speed.seconds_per_step.items()
    }
    parts["env"] += f"  ({_rate(speed.env_steps_per_second)} by itself; first reset {_time(speed.reset_seconds)})"
    expected = f"about {_rate(speed.steps_per_second)} in training, limited by the {speed.limited_by}"
    if speed.budget_seconds is not None:
        expected += f"; {speed.budget_steps:,} steps take about {duration(speed.budget_seconds)}"
    tips = [_labelled("tip", line) for line in speed.advice]
    return [_labelled("time", "\n".join(parts.values())), _labelled("speed", expected), *tips]


def _labelled(label: str, text: str) -> str:
    """The label, and the text wrapped beside it. Paths and keys stay whole, so that they can be copied."""
    width = min(max(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MIN_WIDTH), _MAX_WIDTH)
    wrapper = textwrap.TextWrapper(width - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = [line for paragraph in text.splitlines() for line in wrapper.wrap(paragraph)]
    return label.ljust(_LABEL_WIDTH) + f"\n{' ' * _LABEL_WIDTH}".join(lines)


def _rate(steps_per_second: float) -> str:
    return f"{float(f'{steps_per_second:.2g}'):,.12g} steps/s"


def _time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} us"
