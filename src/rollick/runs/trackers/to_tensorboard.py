"""TensorBoard's event files, in the run's folder: one for each start or resume."""

import struct
import textwrap
import time
from pathlib import Path
from typing import IO, Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import text as text_summary

from rollick.base import yaml_text
from rollick.runs.trackers.tracker import Line, Outcome, Tracker

FOLDER = "tensorboard"
_PATTERN = "events.out.tfevents.*.rollick"
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")


class TensorBoard(Tracker):
    is_downsampled = False
    period_seconds = 2.0

    def open(self) -> str:
        folder = Path(self.info.path, FOLDER)
        folder.mkdir(exist_ok=True)
        earlier = [path for path in sorted(folder.glob(_PATTERN)) if not path.is_symlink()]
        last_steps = [_cut(path, self.info.steps_kept_since(_resumes_at(path))) for path in earlier]
        self.known_steps = max(last_steps, default=-1)
        self._steps = self.known_steps + 1
        # TensorBoard reads files in the order of their names, and a resume may come within the same second.
        now = time.time_ns()
        self._path = folder / _PATTERN.replace("*", f"{now // 10**9}.{now % 10**9:09}.{len(self.info.resumes)}")
        self._size = 0
        self._path.touch()
        # A TensorBoard that is running has read what was cut. The start of a session makes it forget that.
        start = self._event(session_log=SessionLog(status=SessionLog.START))
        version = Event(wall_time=time.time(), file_version="brain.Event:2")
        self._append([version, start, self._text("config", yaml_text.dump(self.info.config))])
        return f"in the run's {FOLDER}/"

    def write(self, lines: list[Line]) -> None:
        events = [Event(wall_time=line.time, step=line.steps) for line in lines]
        for event, line in zip(events, lines, strict=True):
            add = event.summary.value.add
            for name, value in line.values.items():
                add(tag=name, simple_value=value)
        self._append(events)
        self._steps = lines[-1].steps

    def end(self, outcome: Outcome) -> None:
        self._append([self._text("status", str(outcome))])

    def _event(self, **content: Any) -> Any:
        return Event(wall_time=time.time(), step=self._steps, **content)

    def _text(self, name: str, text: str) -> Any:
        """TensorBoard takes text for Markdown, in which an indented block stays as it is."""
        return self._event(summary=text_summary(name, textwrap.indent(text, "    ")))

    def _append(self, events: list[Any]) -> None:
        """Unlike tensorboardX's writer, this replaces what a full disk has left of a batch."""
        records = []
        for event in events:
            data = event.SerializeToString()
            length = _LENGTH.pack(len(data))
            records += [length, _CHECKSUM.pack(masked_crc32c(length)), data, _CHECKSUM.pack(masked_crc32c(data))]
        with self._path.open("r+b") as file:
            file.seek(self._size)
            written = file.write(b"".join(records))
        self._size += written


def _resumes_at(path: Path) -> int:
    """How often the run had been resumed when this file was begun. Its name says so."""
    count = path.stem.rpartition(".")[2]
    return int(count) if count.isdecimal() else 0


def _cut(path: Path, kept_steps: int) -> int:
    """Drops the events after that step, and any torn one. Returns the last step that has metrics, or -1."""
    last = -1
    size = 0
    whole = path.stat().st_size
    with path.open("r+b") as file:
        while (event := _next_event(file, whole)) is not None and event.step <= kept_steps:
            size = file.tell()
            if event.summary.value and event.summary.value[0].HasField("simple_value"):
                last = event.step
        file.truncate(size)
    if last < 0:
        path.unlink()
    return last


def _next_event(file: IO[bytes], file_bytes: int) -> Any:
    try:
        (length,) = _LENGTH.unpack_from(file.read(_LENGTH.size + _CHECKSUM.size))
        if file.tell() + length + _CHECKSUM.size > file_bytes:
            return None
        return Event.FromString(file.read(length + _CHECKSUM.size)[:length])
    except OSError:
        raise
    except Exception:  # too short a header, or protobuf's DecodeError
        return None
