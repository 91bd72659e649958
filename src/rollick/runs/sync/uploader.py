"""Updates a run's copy in storage, in an order that leaves it resumable wherever the upload is cut short."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rollick.base.config_files import shared_form
from rollick.runs import checkpoint, files, locate, ranking
from rollick.runs.checkpoint import CONFIG, MANIFEST, DamagedCheckpoint
from rollick.runs.locate import RECORD, SET_ASIDE
from rollick.runs.metrics_log import METRICS
from rollick.runs.record import parse_record, read_record
from rollick.runs.storage import layout
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.sync import lineage, writers
from rollick.runs.sync.inventory import Inventory, Manifest
from rollick.runs.sync.writers import TakenOver

_APPEND_FROM_BYTES = 8 * 2**20
"""S3 can extend a file without sending it again only from 5 MiB on."""


class _Saved(NamedTuple):
    """A local checkpoint."""

    path: Path
    manifest: Manifest


@dataclass
class Uploader:
    folder: Path
    remote: RemotePath
    remote_record: lineage.Record
    """The run.json that the storage held when this writer took the run on."""
    writer: int
    keep: int | None
    check_cancelled: Callable[[], None]
    """It is called between operations, and raises to end the work."""
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        self._record = read_record(self.folder)
        self._stored = Inventory(self.remote, self._record["id"], self.writer, self.check_cancelled, self._check_writer)
        self._branching_step = lineage.branching_step(self._record, self.remote_record)
        self._aside: RemotePath | None = None
        self._manifests: dict[tuple[Path, int, int], Manifest] = {}
        self._local_digests: set[str] = set()
        """The checksums of this writer's checkpoints, those that it has since pruned included."""
        self._damaged: dict[str, DamagedCheckpoint] = {}
        self._written: dict[str, bytes] = {}
        self._metrics_bytes: int | None = None

    def catch_up(self, is_superseded: Callable[[], bool]) -> bool:
        """False if it leaves work to the next call: the newest checkpoint went meanwhile, or it `is_superseded`."""
        # The record is read first, so that it never says `finished` of a copy that lacks a checkpoint.
        record, config = ((self.folder / name).read_bytes() for name in (RECORD, CONFIG))
        local = self._local_checkpoints()
        self._written.clear()  # someone may have removed them, and they are small
        try:
            self._stored.refresh(self._branching_step)
            self._check_writer()  # afterwards, so that the inventory holds no work of a later writer
            return self._upload(local, record, config, is_superseded)
        except BaseException:
            self._stored.manifests.clear()  # a write that failed may have arrived all the same
            raise

    def _upload(
        self, local: dict[int, _Saved], record: bytes, config: bytes, is_superseded: Callable[[], bool]
    ) -> bool:
        abandoned = {step: name for step, name in self._stored.by_step().items() if self._is_abandoned(step, name)}
        is_running = parse_record(record, self.folder).get("status") == "running"
        if abandoned:
            self._copy_aside(abandoned)
        elif is_running:
            self._write(RECORD, record)
        newest = max(local, default=-1)
        is_ahead = newest >= max(abandoned, default=-1)
        if is_ahead:  # The config and the metrics belong to whichever checkpoint is the latest.
            self._write_config_and_metrics(config)
        if local and not self._send_checkpoint(local[newest]):
            if damage := self._damaged.get(local[newest].manifest["sha256"]):
                raise damage
            return False
        if abandoned and not local:  # they stay until there is one to take their place
            return True
        # The oldest go first, so that the latest changes only once.
        for name, parsed in layout.checkpoint_names(self._stored.sizes).items():
            if parsed.step in abandoned and self._is_abandoned(parsed.step, name):
                self._stored.remove(name)
        if not is_ahead:
            self._write_config_and_metrics(config)
        if is_running:
            self._write(RECORD, record)
        is_complete = self._send_earlier(local, is_superseded)
        if local:
            self._prune(local)
        if is_complete:
            self._write(RECORD, record)
        return is_complete

    def _send_earlier(self, local: dict[int, _Saved], is_superseded: Callable[[], bool]) -> bool:
        """The best are always sent. The others yield to a newer checkpoint, or a slow link would never catch up."""
        missing = [earlier for earlier in reversed(local.values()) if not self._stored.holds(earlier.manifest)]
        best = {ranked[0] for ranked in ranking.rank(each.path for each in local.values())} if missing else set()
        for earlier in sorted(missing, key=lambda earlier: earlier.path not in best):
            if earlier.path not in best and is_superseded():
                return False
            self._send_checkpoint(earlier)
        return True

    def _local_checkpoints(self) -> dict[int, _Saved]:
        checkpoints = {}
        read = {}
        for step, path in locate.list_checkpoints(self.folder).items():
            with suppress(DamagedCheckpoint, FileNotFoundError):
                status = (path / MANIFEST).stat()
                stamp = path, status.st_ino, status.st_mtime_ns
                read[stamp] = self._manifests.get(stamp) or checkpoint.read_manifest(path)
                checkpoints[step] = _Saved(path, read[stamp])
        self._manifests = read
        self._local_digests |= {manifest["sha256"] for manifest in read.values()}
        return checkpoints

    def _check_writer(self) -> None:
        self.check_cancelled()
        stored = read_record(self.remote)
        if stored and stored.get("id") not in (self._record["id"], self.remote_record.get("id")):
            raise TakenOver(f"{self.remote} now holds another run.")
        # Two jobs that resume a stopped run in the same moment both keep its writer number.
        if all(lineage.resumes_unknown_to(known, stored) for known in (self._record, self.remote_record)):
            raise TakenOver(f"{self.remote} has been resumed elsewhere.")
        writers.check_still_writer(self.remote, self.writer)

    def _is_abandoned(self, step: int, name: str) -> bool:
        """Whether this run has resumed from a step before that checkpoint, and so dropped it."""
        digest = self._stored.manifests.get(name, {}).get("sha256")
        return step > self._branching_step and digest not in self._local_digests

    def _write(self, name: str, data: bytes) -> None:
        if self._written.get(name) != data:
            writers.publish(self.remote, self.remote / name, data, self._check_writer)
            self._written[name] = data

    def _write_config_and_metrics(self, config: bytes) -> None:
        self._write(CONFIG, shared_form(config))
        if not (self.folder / METRICS).exists():
            return
        remote = self.remote / METRICS
        sent = self._metrics_bytes
        self._metrics_bytes = None  # It is unknown if what follows fails.
        if sent is not None and remote.size() == sent:  # while this writer lives, the log only grows
            added = self._whole_lines(sent)
            if not added or (sent >= _APPEND_FROM_BYTES and self._append(remote, added)):
                self._metrics_bytes = sent + len(added)
                return
        lines = self._whole_lines(0)
        writers.publish(self.remote, remote, lines, self._check_writer)
        self._metrics_bytes = len(lines)

    def _append(self, log: RemotePath, lines: bytes) -> bool:
        self._check_writer()
        return log.append(lines)

    def _whole_lines(self, start: int) -> bytes:
        with (self.folder / METRICS).open("rb") as file:
            file.seek(start)
            data = file.read()
        return data[: data.rfind(b"\n") + 1]

    def _send_checkpoint(self, local: _Saved) -> bool:
        """Whether the storage now has it. It does not if the local one is gone or damaged."""
        step = local.manifest["steps"]
        digest = local.manifest["sha256"]
        name = layout.with_writer(step, self.writer)
        is_listed = self._stored.manifests.get(self._stored.by_step().get(step, "")) == local.manifest
        if self._stored.holds(local.manifest) or digest in self._damaged:
            return is_listed
        try:
            with self._pinned(local) as source:
                if name in self._stored.manifests and not is_listed:  # a copy stands in while it is rewritten
                    self._stored.upload(name + layout.REPLACED, source, local.manifest)
                self._stored.upload(name, source, local.manifest)
        except DamagedCheckpoint as error:
            if checkpoint.manifest_or_empty(local.path) == local.manifest:
                self._damaged[digest] = DamagedCheckpoint(local.path, error.cause)
            return is_listed
        return True

    @contextmanager
    def _pinned(self, local: _Saved) -> Iterator[Path]:
        """Links to its files. Over a slow link, every checkpoint might otherwise be pruned before it has arrived."""
        source = local.path
        with ExitStack() as cleanup:
            with suppress(OSError):  # It is gone, or the file system has no links.
                pin = Path(tempfile.mkdtemp(files.UNFINISHED, ".upload-", local.path.parent))
                cleanup.callback(shutil.rmtree, pin, ignore_errors=True)
                for path in local.path.iterdir():
                    os.link(path, pin / path.name)
                source = pin
            if checkpoint.read_manifest(source) != local.manifest:
                raise DamagedCheckpoint(local.path, "it has been rewritten")
            yield source

    def _copy_aside(self, abandoned: dict[int, str]) -> None:
        """They may exist nowhere else, so they are kept as a local run keeps them."""
        if self._aside is None:
            taken = (self.remote / SET_ASIDE).names()
            aside = self.remote / SET_ASIDE / next(name for name in files.timed_names("") if name not in taken)
            self._copy(self.remote / METRICS, aside / METRICS)
            self._aside = aside
            self.warn(f"The storage's checkpoints after step {self._branching_step} are being moved to {aside}.")
        for step, name in abandoned.items():
            if (self._aside / str(step) / MANIFEST).size() is None:
                for file in sorted(self._stored.sizes[name], key=lambda file: file == MANIFEST):
                    self._copy(self._stored.folder / name / file, self._aside / str(step) / file, may_link=True)

    def _copy(self, source: RemotePath, target: RemotePath, *, may_link: bool = False) -> None:
        self.check_cancelled()
        # In a local storage a copy is a link, which would grow with a log that is appended to.
        if (may_link or not source.store.is_local) and target.copy_from(source):
            return
        if (size := source.size()) and (data := source.read(size)) is not None:
            target.write(data)

    def _prune(self, local: dict[int, _Saved]) -> None:
        """By the rule for a local run, which may hold fewer checkpoints if it was fetched from here."""
        current = self._stored.by_step()
        for name in self._stored.sizes.keys() - set(current.values()):  # uploads that were given up, and stand-ins
            self._stored.remove(name)
        if self.keep is not None and len(current) > self.keep and current.keys() - local.keys():
            whole = [self._stored.folder / name for name in current.values() if self._stored.is_whole(name)]
            for path in ranking.surplus(whole, self.keep):
                if layout.step_of(path.name) not in local:
                    self._stored.remove(path.name)
        self._stored.remove_unused_pieces()
