"""rollick convert"""

import sys
from typing import Any

from rollick.base.passwords import without_secrets
from rollick.cli.output import Json, Lenient, answer, show
from rollick.workflows.console import say


def convert(file: str, /, *settings: str, lenient: Lenient = False, json: Json = False) -> None:
    """Print another tool's config as Rollick's, as in: rollick convert ppo.yml env=CartPole-v1 > cartpole.yaml

    Args:
        file: A config of rl_games, an experiment or params.json of RLlib, or hyperparameters of the RL Zoo.
        settings: Rollick's keys, as key=value. env= and algo= also say what the file leaves open.
    """

    def work() -> Any:
        from rollick.base import yaml_text
        from rollick.config import reading
        from rollick.workflows.convert import api as workflow

        result = workflow.convert(file, reading.from_arguments(settings), lenient=lenient)
        if json or not sys.stdout.isatty():  # on a terminal, the comments say it all
            workflow.say_notes(result, file)
        if not json:
            body = _as_yaml(without_secrets(result.settings))
            comments = "".join(map(_comment, [workflow.headline(result, file), *result.notes]))
            # The notes give way, so that the output stays a file that can be read back.
            show((comments + body if len((comments + body).encode()) < yaml_text.MAX_BYTES else body).rstrip("\n"))
            if len(body) >= yaml_text.MAX_BYTES:
                say(f"warning: this is too large for a config file. Give {file} itself to rollick tune.")
        return result.summary()

    answer(json, work)


def _as_yaml(settings: dict[str, Any]) -> str:
    """With a line for each point of a sweep."""
    from rollick.base.yaml_text import dump

    tune = settings.get("tune")
    if not isinstance(tune, dict) or not isinstance(points := tune.get("points"), list) or not points:
        return dump(settings)
    others = {name: value for name, value in settings.items() if name != "tune"}
    head = dump(others | {"tune": {name: value for name, value in tune.items() if name != "points"} | {"points": []}})
    lines = (dump({"point": [point]}).removeprefix("point: [").removesuffix("]\n") for point in points)
    return head.removesuffix(" []\n") + "".join(f"\n    - {line}" for line in lines) + "\n"


def _comment(note: str) -> str:
    """A note quotes the user's text, in which a line break would end the comment."""
    return "# " + "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in note) + "\n"
