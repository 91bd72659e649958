"""Which of a stored run's settings need trust, and whether the user has given it."""

from contextlib import suppress
from pathlib import Path

from rollick.base import trust
from rollick.base.errors import InputError
from rollick.config.anchoring import TRACKER_PLACES
from rollick.config.sources import ConfigSource
from rollick.runs import checkpoint
from rollick.runs.checkpoint import DamagedCheckpoint
from rollick.runs.locate import CHECKPOINTS, RECORD
from rollick.runs.record import read_record
from rollick.runs.storage import uris
from rollick.runs.storage.remote_path import Place

_ADDRESSES = (("workers", "address"), ("learner", "url"), ("storage",), *TRACKER_PLACES)


def runs_by_uri(settings: ConfigSource) -> dict[str, str]:
    """The other runs that these settings would fetch, by key."""
    keys = [("init_from",), *(("policies", name, "frozen") for name in settings.section("policies"))]
    return {".".join(key): run for key in keys if isinstance(run := settings.get(*key), str) and uris.is_uri(run)}


def needing_trust(settings: ConfigSource) -> list[trust.NamedCode]:
    """The code that using these settings would import, and the addresses that it would contact."""
    places = {".".join(key): settings.get(*key) for key in _ADDRESSES} | runs_by_uri(settings)
    contacted = [trust.NamedCode(key, name, {}) for key, name in places.items() if isinstance(name, str)]
    return settings.named_code() + contacted


def check_trust(stored: ConfigSource, given: ConfigSource, run_id: str, run: Place, trust_code: bool) -> bool:
    """Applies the rule on code named in a run, to what `given` leaves of it. Returns whether it is the user's own."""
    used = {code[:2] for code in needing_trust(stored.under(given))} - {code[:2] for code in needing_trust(given)}
    return require_trust([code for code in needing_trust(stored) if code[:2] in used], run_id, run, trust_code)


def require_trust(named: list[trust.NamedCode], run_id: str, run: Place, trust_code: bool) -> bool:
    try:
        trust.require(run_id, named, str(run))
    except InputError:
        if not trust_code:
            raise
        return False
    return True


def run_that_stores(config: Path) -> str | None:
    """The id of the run whose config this is, or whose checkpoint's; None for a file of the user's own."""
    folders = [path.parent for path in (config, config.resolve()) if path.name.lower() == checkpoint.CONFIG]
    for folder in folders:
        # A run is often passed on in part, while a project may well have a config.yaml and checkpoints of its own.
        manifests = [*folder.glob(checkpoint.MANIFEST), *folder.glob(f"{CHECKPOINTS}/*/{checkpoint.MANIFEST}")]
        for manifest in manifests:
            with suppress(DamagedCheckpoint):
                return str(checkpoint.read_manifest(manifest.parent)["run_id"])
        if manifests or (folder / RECORD).exists():
            return str(read_record(folder).get("id", ""))
    return None
