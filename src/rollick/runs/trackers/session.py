"""A run's trackers, as the trainer sees them. The work is done in another process: see tracker_process.py."""

import json
import os
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from rollick.base.errors import require_extra, warn
from rollick.base.passwords import without_passwords
from rollick.runs.folder import RunFolder
from rollick.runs.trackers.capture import Capture
from rollick.runs.trackers.config import TrackConfig, known_passwords, mongo_url
from rollick.runs.trackers.tracker import Outcome, RunInfo

# The longest that a run waits for its trackers.
START_SECONDS = 15.0
END_SECONDS = 30.0
INTERRUPTED_END_SECONDS = 10.0
_OUTPUT_EVERY_SECONDS = 1.0
_LONGEST_CAUSE = 300
_NEEDS = {
    "TensorBoard": ("tensorboard", "track.tensorboard", "tensorboardX"),
    "MLflow": ("mlflow", "track.mlflow", "mlflow"),
    "Sacred": ("sacred", "track.sacred", "sacred"),
    "MongoDB": ("sacred", "track.sacred.mongo", "pymongo", "sacred"),
    "W&B": ("wandb", "track.wandb", "wandb"),
}
"""Each tracker's extra, its config key, and the modules that it imports."""
_DEFAULT_VARIABLES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}
_FIXED_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # which costs a request
    "WANDB_ERROR_REPORTING": "false",
    "DO_NOT_TRACK": "1",
    "OPENBLAS_NUM_THREADS": "1",
}

_open: "weakref.WeakValueDictionary[Path, Trackers]" = weakref.WeakValueDictionary()


class Trackers:
    def __init__(self, config: TrackConfig | None, is_interrupted: Callable[[], bool]) -> None:
        """Refuses bad input. The tracker process then imports its libraries while the trainer builds its parts."""
        config = config or TrackConfig()
        folder = config.sacred and config.sacred.folder
        mongo = config.sacred and config.sacred.mongo
        wanted = {
            "TensorBoard": config.tensorboard,
            "MLflow": config.mlflow,
            "Sacred": folder,
            "MongoDB": mongo,
            "W&B": config.wandb,
        }
        self._names = [name for name, setting in wanted.items() if setting]
        for name in self._names:
            extra, key, *modules = _NEEDS[name]
            for module in modules:
                require_extra(module, extra, key)
        self._mongo_url = mongo_url(mongo) if mongo else None
        self._passwords = known_passwords(self._mongo_url)
        self._is_interrupted = is_interrupted
        self._is_capturing = bool(folder or mongo)
        self._capture = Capture()
        self.places: dict[str, str] = {}
        """Where the run is in each tracker that has answered."""
        self._warnings: deque[str] = deque()
        self._concluded: set[str] = set()
        """Trackers that need no warning: they have all of the run, or have had one."""
        self._refusing: set[str] = set()
        self._ready = threading.Event()
        self._ending = threading.Event()
        self._outcome: Outcome | None = None
        self._listener: threading.Thread | None = None
        self._is_kept_open = False
        self._process = self._spawn() if self._names else None

    def _spawn(self) -> "subprocess.Popen[bytes] | None":
        paths = {"PYTHONPATH": os.pathsep.join(str(path) for path in sys.path if path)}
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.tracker_process", *self._names],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**_DEFAULT_VARIABLES, **os.environ, **_FIXED_VARIABLES, **paths},
                start_new_session=True,  # out of the reach of Ctrl-C
            )
        except OSError as error:
            self._fail(self._names, f"its process did not start: {error}")
            return None

    def start(self, folder: RunFolder, config: dict[str, Any], kept_steps: int, seconds: float) -> None:
        """From now on the trackers follow the folder's metrics.jsonl, whose lines up to `kept_steps` are there."""
        if earlier := _open.get(folder.path.resolve()):  # They belong to an idle Trainer that this one displaces.
            earlier.close()
        if not self._process:
            return
        _open[folder.path.resolve()] = self
        self._finaliser = weakref.finalize(folder, self._close_forgotten)
        now = time.time()
        record, config = _cleaned(folder.record), _cleaned(config)
        info = RunInfo(str(folder.path), record, config, kept_steps, now - seconds, self._mongo_url, now)
        self._listener = threading.Thread(target=self._read_from_process, args=(self._process.stdout,), daemon=True)
        self._listener.start()
        threading.Thread(target=self._write_to_process, args=(self._process.stdin, info), daemon=True).start()
        if self._is_capturing:
            self._capture.start()
        # Imports and the first requests would otherwise take a core from the first seconds of training.
        deadline = time.monotonic() + START_SECONDS
        while not self._ready.wait(0.05) and time.monotonic() < deadline and not self._is_interrupted():
            pass

    def _write_to_process(self, pipe: IO[bytes], info: RunInfo) -> None:
        """In a thread, so that a process that does not read holds up no one."""
        with suppress(OSError), pipe:
            pipe.write(json.dumps(vars(info)).encode() + b"\n")
            pipe.flush()
            is_last = False
            while not is_last:
                is_last = self._ending.wait(_OUTPUT_EVERY_SECONDS if self._is_capturing else None)
                output = self.without_passwords(self._capture.take(is_last=is_last))
                if output or is_last:
                    pipe.write(json.dumps([output, self._outcome if is_last else None]).encode() + b"\n")
                    pipe.flush()

    def _read_from_process(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                with suppress(ValueError):
                    self._on_message(*json.loads(line))
        if not self._ending.is_set():
            self._fail(self._names, "its process has ended")
        self._ready.set()

    def _on_message(self, name: str, kind: str, text: str) -> None:
        if kind == "ready":
            self._ready.set()
        elif kind == "place":
            self.places[name] = self.without_passwords(text)
        elif kind == "refusal" and name not in self._refusing:
            self._refusing.add(name)
            self._warnings.append(
                f"{name} refuses {self._shortened(text)}. It gets all that it accepts; the run's folder has all."
            )
        elif kind == "failure":
            self._fail([name], text)
        elif kind == "done":
            self._concluded.add(name)

    def _shortened(self, text: str) -> str:
        return " ".join(self.without_passwords(text).split())[:_LONGEST_CAUSE].rstrip(".")

    def _fail(self, names: list[str], cause: str) -> None:
        if names := [name for name in names if name not in self._concluded]:
            self._concluded.update(names)
            cause = self._shortened(cause)
            self._warnings.append(
                f"Cannot log to {' and '.join(names)}: {cause}. The run's own folder has all metrics."
            )

    def without_passwords(self, text: str) -> str:
        return _encodable(without_passwords(text, self._passwords))

    def describe(self) -> str:
        return "; ".join(f"{name} {self.places.get(name, 'has not answered')}" for name in self._names)

    def report(self) -> None:
        """Gives any new warning, on the caller's thread."""
        while self._warnings:
            warn(self._warnings.popleft())

    def uncaptured(self) -> AbstractContextManager[None]:
        """A live display that starts in here draws uncaptured, while what is printed through it is still captured."""
        return self._capture.set_aside()

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Puts off a `close` in here until the end, so that the run's last lines are captured too."""
        self._is_kept_open = True
        try:
            yield
        finally:
            self._is_kept_open = False
            if self._outcome:
                self.close()

    def close(self, /, **outcome: Any) -> None:
        """Sends the rest and the status, within a limit of time. `outcome` has the keys of run.json."""
        if not self._outcome:
            trace = traceback.format_exc() if outcome.get("error") and sys.exception() else None
            texts = (outcome.get("stopped_by"), outcome.get("error"), trace)
            reasons = (self.without_passwords(str(text)) if text else None for text in texts)
            self._outcome = Outcome(str(outcome.get("status", "closed")), *reasons)
        if self._is_kept_open:
            return
        process = self._process
        self._process = None
        self._capture.stop()
        self._ending.set()
        if process and self._listener:
            self._finaliser.detach()
            self._wait_for(process, self._listener)
        elif process:  # the run never started
            process.kill()
            process.communicate()
        self.report()

    def _close_forgotten(self) -> None:
        """For a Trainer that is never closed, as when an exception ends its script."""
        error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)  # at a prompt it may be any old one
        if isinstance(error, Exception):
            self.close(status="failed", error=f"{type(error).__name__}: {error}")
        else:
            self.close(status="interrupted" if error else "closed")

    def _wait_for(self, process: "subprocess.Popen[bytes]", listener: threading.Thread) -> None:
        started = time.monotonic()
        limit = END_SECONDS
        try:
            while process.poll() is None and time.monotonic() - started < limit:
                time.sleep(0.01)
                if self._is_interrupted():
                    limit = min(limit, INTERRUPTED_END_SECONDS)
            is_late = process.poll() is None
        finally:
            process.kill()
            process.wait()
        if listener is not threading.current_thread():  # a finaliser runs on any thread
            listener.join(1.0)
        self._fail(self._names, f"it had not taken all after {limit:g} s" if is_late else "its process has ended")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {_cleaned(str(key)): _cleaned(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cleaned(item) for item in value]
    return _encodable(without_passwords(value)) if isinstance(value, str) else value
