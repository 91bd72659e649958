"""rollick list"""

import textwrap
from typing import Any

from rollick.cli.output import Json, answer, show


def list_names(*, json: Json = False) -> None:
    """Show the algorithms, the presets and the envs that can be named."""

    def work() -> Any:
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
            has_patterns = any("*" in preset["env"] for preset in presets)
            show("Presets (* stands for any text; the first that fits applies)" if has_patterns else "Presets")
            width = max(len(preset["env"]) for preset in presets) + 2
            for preset in presets:
                show(f"  {preset['env']:<{width}} {preset['algo']:<6} {preset['steps']:>10,} steps")
            _show("Compiled envs", envs["compiled"])
            _show("Registered envs", envs["registered"])
            _show("Gymnasium envs (some need packages of their own)", envs["gymnasium"])
        return {"algorithms": ALGORITHMS.names(), "presets": presets, "envs": envs}

    answer(json, work)


def _show(title: str, names: list[str]) -> None:
    if names:
        lines = textwrap.wrap(", ".join(names), 78, break_on_hyphens=False, break_long_words=False)
        show("\n  ".join([title, *lines]))
