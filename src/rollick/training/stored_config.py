"""The config that a run and its checkpoints hold."""

from rollick.base import yaml_text
from rollick.base.errors import InputError
from rollick.runs import checkpoint
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.training import reading
from rollick.training.config import Config
from rollick.training.layers import Layer
from rollick.training.migration import migrated


def config_text(config: Config) -> str:
    return yaml_text.dump(config.model_dump())


def stored_layer(saved: Checkpoint) -> Layer:
    """The config that a checkpoint was made with. Nothing is imported for it."""
    source = str(saved.path / checkpoint.CONFIG)
    with saved.interpreting():
        document = yaml_text.parse(saved.contents[checkpoint.CONFIG].decode(), source)
        return migrated(reading.from_document(document, source, None), saved)


def misfit(error: DamagedCheckpoint, settings: Layer) -> InputError:
    """The error for weights that did not load. With the user's own network, the code is the likelier cause."""
    names = [code.name for code in settings.named_code() if code.key.startswith(("net.", "algo."))]
    if not names or error.__cause__ is None:
        return error
    return InputError(
        f"The stored weights do not fit what {' and '.join(names)} now builds: {error.__cause__}. "
        "Name the code that the run was made with."
    )
