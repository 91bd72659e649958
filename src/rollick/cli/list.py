"""rollick list"""

import textwrap
from typing import Any

from rollick.cli.output import Json, show, with_json


@with_json
def list_names(*, json: Json = False) -> Any:
    """List the algorithms, presets and envs."""
    import gymnasium

    from rollick.algos.registry import ALGORITHMS
    from rollick.config.presets import all_presets
    from rollick.config.resolve import DEFAULT_BUDGET_STEPS
    from rollick.envs.compiled.board_games import BOARD_GAMES
    from rollick.envs.compiled.classic import CLASSIC
    from rollick.envs.make import ENVS

    presets = [
        {"env": env, "algo": algo, "steps": preset.get("stop", {}).get("steps", DEFAULT_BUDGET_STEPS)}
        for env, algo, preset in all_presets()
    ]
    envs = {
        "compiled": [*CLASSIC, *BOARD_GAMES],
        "registered": ENVS.names(),
        "gymnasium": sorted(gymnasium.registry),
    }
    if not json:
        _show("Algorithms", ALGORITHMS.names())
        show("Presets (* stands for any text; the first match applies)")
        width = max(len(preset["env"]) for preset in presets) + 2
        for preset in presets:
            show(f"  {preset['env']:<{width}} {preset['algo']:<6} {preset['steps']:>10,} steps")
        _show("Compiled envs (built in, and stepped by Numba code)", envs["compiled"])
        _show("Registered envs", envs["registered"])
        _show("Gymnasium envs (some need extra packages)", envs["gymnasium"])
    return {"algorithms": ALGORITHMS.names(), "presets": presets, "envs": envs}


def _show(title: str, names: list[str]) -> None:
    if names:
        lines = textwrap.wrap(", ".join(names), 78, break_on_hyphens=False, break_long_words=False)
        show("\n  ".join([title, *lines]))
