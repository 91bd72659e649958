"""rollick check"""

import shutil
import sys
import textwrap
from typing import TYPE_CHECKING, Any

from rollick.base.errors import InputError, count_of
from rollick.cli.output import Json, Lenient, TrustCode, answer, show
from rollick.cli.train import source_and_overrides
from rollick.workflows.console import duration, notices

if TYPE_CHECKING:
    from rollick.workflows.check.api import Check
    from rollick.workflows.check.speed import Speed

_LABEL_WIDTH, _WIDTHS = 9, (60, 110)
_RESUMED = {
    "exact": "a resumed run continues as if it had never stopped",
    "replayed": "the running episodes are played again from their actions",
    "fresh": "new episodes start, and all learning state is kept",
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
    """Find an env's faults and what limits its speed, as in: rollick check my_env.py:make

    Args:
        env_or_file: What train takes: a Gymnasium id, path/file.py:factory, package.module:factory, or a config.
        settings: Config keys, as key=value.
        seconds: About how long to play at most. A slow env needs more, to show its rarer faults.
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
    masks = ", within its action masks" if result.action_masks else ""
    played = result.steps and f"{count_of(result.steps, 'step')} and {count_of(result.episodes or 0, 'episode')}"
    facts = {
        "env": result.backend and f"{result.env} ({result.backend})",
        "spaces": result.spaces,
        "network": result.network,
        "played": played and f"{played} at random{masks}",
        "resume": result.resume and f"{result.resume}: {_RESUMED[result.resume]}",
    }
    blocks = [[_row(label, text) for label, text in facts.items() if text]]
    for finding in result.findings:
        blocks.append([_row(finding.level, finding.message), *([_row("", finding.mend)] if finding.mend else [])])
    if result.speed:
        blocks.append(_speed_rows(result.speed))
    levels = [finding.level for finding in result.findings]
    counts = ", ".join(count_of(levels.count(level), level) for level in dict.fromkeys(levels)) or "No faults found"
    blocks.append([f"{counts}. {'Nothing blocks training.' if result.ok else 'Training would fail.'}"])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _speed_rows(speed: "Speed") -> list[str]:
    costs = speed.seconds_per_step
    more = {"env": f"  {_rate(speed.env_steps_per_second)} alone; a reset takes {_time(speed.reset_seconds)}"}
    rows = [
        f"{name:<{_LABEL_WIDTH}}{_time(cost):>8} a step {cost / sum(costs.values()):>4.0%}{more.get(name, '')}"
        for name, cost in costs.items()
    ]
    expected = f"about {_rate(speed.steps_per_second)}, limited by the {speed.limited_by}"
    if speed.budget_seconds is not None:
        expected += f"; {speed.budget_steps:,} steps take about {duration(speed.budget_seconds)}"
    return [*rows, _row("expect", expected), *(_row("advice", line) for line in speed.advice)]


def _row(label: str, text: str) -> str:
    """Paths and keys stay whole, so that they can be copied."""
    width = min(max(shutil.get_terminal_size((_WIDTHS[1], 0)).columns, _WIDTHS[0]), _WIDTHS[1]) - _LABEL_WIDTH
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    lines = [line for paragraph in text.splitlines() for line in wrapper.wrap(paragraph)]
    return label.ljust(_LABEL_WIDTH) + f"\n{' ' * _LABEL_WIDTH}".join(lines)


def _rate(steps_per_second: float) -> str:
    return f"{float(f'{steps_per_second:.2g}'):,.12g} steps/s"


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"
