"""The config that a run and its checkpoints hold."""

from pathlib import Path

from rollick.base import yaml_text
from rollick.base.config_files import with_local_secrets
from rollick.base.errors import InputError
from rollick.base.passwords import without_secrets
from rollick.config import named_code, reading
from rollick.config.migration import migrated
from rollick.config.run import Config
from rollick.config.sources import ConfigSource
from rollick.runs import checkpoint
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.runs.locate import CHECKPOINTS


def config_text(config: Config) -> str:
    """Without secrets, as it is shown and shared."""
    return yaml_text.dump(without_secrets(config.model_dump()))


def local_config_text(config: Config) -> str:
    """For the run's own config.yaml only."""
    return yaml_text.dump(config.model_dump())


def stored_settings(saved: Checkpoint) -> ConfigSource:
    """The config that a checkpoint was made with, and the secrets that its run's folder has. Nothing is imported."""
    source = str(saved.path / checkpoint.CONFIG)
    with saved.interpreting():
        document = yaml_text.parse(saved.contents[checkpoint.CONFIG].decode(), source)
        if isinstance(saved.path, Path) and saved.path.parent.name == CHECKPOINTS:
            document.value = with_local_secrets(document.value, saved.path.parent.parent / checkpoint.CONFIG)
        return migrated(reading.from_document(document, source, None, words_are_text=True), saved)


def misfit(error: DamagedCheckpoint, settings: ConfigSource) -> InputError:
    """The error for weights that did not load. With the user's own network, the code is the likelier cause."""
    names = [code.name for code in named_code.named_code(settings.values) if code.key.startswith(("net.", "algo."))]
    if not names or error.__cause__ is None:
        return error
    return InputError(
        f"The stored weights do not fit what {' and '.join(names)} now builds: {error.__cause__}. "
        "Name the code that the run was made with."
    )
