"""What a new run takes from an imported one that it starts from, whose settings its user never wrote."""

from pathlib import Path

from rollick.base.errors import InputError
from rollick.config import reading
from rollick.config.run_trust import needing_trust
from rollick.config.sources import ConfigSource
from rollick.runs import checkpoint, locate
from rollick.runs.record import read_record
from rollick.runs.storage import uris

IMPORTED = "imported_from"
"""The key of run.json that has the name of the model's file."""
_ENV_KEYS = ("count", "frame_stack", "atari", "action_mask")


def inherited_settings(given: ConfigSource) -> ConfigSource:
    """Its network, and unless another algorithm is named, the hyperparameters too. Empty for any other `init_from`."""
    source = given.get("init_from")
    if not isinstance(source, str) or uris.is_uri(source):
        return ConfigSource()
    try:
        run = Path(str(locate.parse_reference(source).folder))
        stored = reading.from_file(run / checkpoint.CONFIG) if IMPORTED in read_record(run) else ConfigSource()
    except InputError:  # the start of the run says what is wrong with it
        return ConfigSource()
    env = {key: value for key, value in stored.section("env").items() if key in _ENV_KEYS}
    inherited = {"net": stored.section("net"), "env": env}
    if given.get("algo", "name") in (None, stored.get("algo", "name")):
        inherited["algo"] = stored.section("algo")
    settings = ConfigSource(inherited)
    return ConfigSource() if not stored.values or needing_trust(settings) else settings
