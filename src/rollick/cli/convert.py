"""rollick convert"""

import sys
from typing import Any

from rollick.base.passwords import without_secrets
from rollick.cli.output import Json, Lenient, show, with_json
from rollick.workflows.console import say


@with_json
def convert(file: str, /, *settings: str, lenient: Lenient = False, json: Json = False) -> Any:
    """Print another tool's config as Rollick's, as in: rollick convert ppo.yml env=CartPole-v1 > cartpole.yaml

    Args:
        file: An rl_games config, an RLlib experiment or params.json, or an RL Zoo hyperparameter file.
        settings: Rollick config keys, as key=value. Use env= and algo= if the file does not name them.
    """
    from rollick.base import yaml_text
    from rollick.config import reading
    from rollick.workflows.convert import api as workflow

    result = workflow.convert(file, reading.from_arguments(settings), lenient=lenient)
    if json or not sys.stdout.isatty():  # On a terminal, the printed comments already show the notes.
        say(workflow.short_notes(result, file))
    if not json:
        body = _as_yaml(without_secrets(result.settings))
        commented = "".join(map(_comment, [workflow.headline(result, file), *result.notes])) + body
        # The comments are left out if they would make the output too large to read back.
        show((commented if len(commented.encode()) < yaml_text.MAX_BYTES else body).rstrip("\n"))
        if len(body) >= yaml_text.MAX_BYTES:
            say(f"warning: this is too large for a config file. Give {file} itself to rollick tune.")
    return result.summary()


def _as_yaml(settings: dict[str, Any]) -> str:
    """The config as YAML, with each point of a sweep on one line."""
    from rollick.base.yaml_text import dump

    others = dict(settings)
    tune = others.pop("tune", None)
    if not isinstance(tune, dict) or not isinstance(tune.get("points"), list) or not tune["points"]:
        return dump(settings)
    tune = dict(tune)
    points = tune.pop("points")
    head = dump(others | {"tune": tune | {"points": []}})
    lines = (dump({"point": [point]}).removeprefix("point: [").removesuffix("]\n") for point in points)
    return head.removesuffix(" []\n") + "".join(f"\n    - {line}" for line in lines) + "\n"


def _comment(note: str) -> str:
    """A note may quote the user's text, so characters that would end the comment are escaped."""
    return "# " + "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in note) + "\n"
