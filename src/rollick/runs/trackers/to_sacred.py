"""Sacred's file and MongoDB observers.

They are driven without an Experiment, which would probe the host, copy sources, ask git and start threads of its own.
"""

import datetime
import json
import time
from pathlib import Path
from typing import Any

from sacred.observers import FileStorageObserver, MongoObserver

from rollick.runs.trackers.tracker import Line, Outcome, Refused, RunInfo, Tracker

_MONGO_LIMITS = {"serverSelectionTimeoutMS": 5000, "connectTimeoutMS": 5000, "socketTimeoutMS": 20_000}


class _Files(FileStorageObserver):  # type: ignore[misc]
    def save_json(self, obj: Any, filename: str) -> None:
        """Whole or not at all, since Sacred reads metrics.json back for each batch."""
        draft = Path(self.dir, f".{filename}.unfinished")
        draft.write_text(json.dumps(obj, sort_keys=True), encoding="utf-8")
        draft.replace(Path(self.dir, filename))

    def render_template(self) -> None:
        """Sacred would run any template.html that lies in the folder, and a template is code."""


class _Mongo(MongoObserver):  # type: ignore[misc]
    def save(self) -> None:
        """Sacred's own hides a lost connection, and at the end writes a pickle instead."""
        self.runs.update_one({"_id": self.run_entry["_id"]}, {"$set": self.run_entry}, upsert=True)

    def final_save(self, attempts: int) -> None:
        self.save()


class _Sacred(Tracker):
    """Sacred has an entry for each execution, so a resume gets a new one, with the metrics from the start."""

    def __init__(self, info: RunInfo) -> None:
        super().__init__(info)
        self._settings = info.config["track"]["sacred"]
        self._sacred_info: dict[str, Any] = {}
        self._result: float | None = None

    def _start(self, observer: Any) -> Any:
        self._observer = observer
        config, record, resumes = self.info.config, self.info.record, self.info.resumes
        facts = resumes[-1] if resumes else record
        experiment = {
            "name": config["name"] or (config["env"] or {}).get("id") or config["algo"]["name"],
            "base_dir": self.info.path,
            "dependencies": [f"{name}=={version}" for name, version in facts["packages"].items() if name != "python"],
            "sources": [],
            "repositories": [],
            "mainfile": None,
        }
        system = [facts["host"]["system"], facts["host"]["machine"]]
        python = facts["packages"]["python"]
        host = {"hostname": facts["host"]["name"], "os": system, "python_version": python, "ENV": {}}
        command = "resume" if resumes else "train"
        meta = {"command": command, "argv": facts["command"], "rollick_id": record["id"], "resumes": len(resumes)}
        return observer.started_event(experiment, command, host, _moment(time.time()), config, meta, None)

    def write(self, lines: list[Line]) -> None:
        self._log(lines, {})

    def _log(self, lines: list[Line], known_steps: dict[str, int]) -> None:
        series: dict[str, dict[str, list[Any]]] = {}
        for line in lines:
            self._result = line.values.get("reward_mean", self._result)
            moment = _moment(line.time)
            for name, value in line.values.items():
                if line.steps > known_steps.get(name, -1):
                    points = series.setdefault(name, {"steps": [], "values": [], "timestamps": []})
                    points["steps"].append(line.steps)
                    points["values"].append(value)
                    points["timestamps"].append(moment)
        self._observer.log_metrics(series, self._sacred_info)

    def heartbeat(self) -> None:
        self._observer.heartbeat_event(self._sacred_info, self.info.output, _moment(time.time()), self._result)

    def end(self, outcome: Outcome) -> None:
        now = _moment(time.time())
        if outcome.status == "failed":
            self._observer.failed_event(now, (outcome.trace or outcome.error or "").splitlines(keepends=True))
        elif outcome.status == "interrupted":
            self._observer.interrupted_event(now, "INTERRUPTED")
        else:
            self._observer.completed_event(now, self._result)


class SacredFiles(_Sacred):
    def open(self) -> str:
        return f"run {self._start(_Files(self._settings['folder']))} in {self._settings['folder']}"


class SacredMongo(_Sacred):
    _client: Any = None
    _is_unsure = False
    """Whether a batch failed, perhaps after a part of it had arrived."""

    def open(self) -> str:
        self._client = self._client or _connect(self.info.mongo_url or "")
        database = self._settings["mongo"]["database"]
        return f"run {self._start(_Mongo(client=self._client, db_name=database))} in {database}"

    def write(self, lines: list[Line]) -> None:
        from pymongo.errors import InvalidDocument, WriteError

        known_steps = {}
        if self._is_unsure:
            query = {"run_id": self._observer.run_entry["_id"]}
            stored = list(self._observer.metrics.find(query, {"name": 1, "steps": {"$slice": -1}}))
            known_steps = {metric["name"]: metric["steps"][-1] for metric in stored}
            self._sacred_info["metrics"] = [{"name": metric["name"], "id": str(metric["_id"])} for metric in stored]
        self._is_unsure = True
        try:
            self._log(lines, known_steps)
        except (InvalidDocument, WriteError) as error:  # a metric is one document, of 16 MB at most
            raise Refused(str(error)) from error
        self._is_unsure = False


def _connect(url: str) -> Any:
    import pymongo

    limits: dict[str, Any] = {name: limit for name, limit in _MONGO_LIMITS.items() if name.lower() not in url.lower()}
    try:
        return pymongo.MongoClient(url, **limits)
    except OSError as error:
        raise ValueError(f"a TLS file in the URL cannot be used: {error.strerror}") from None
    except Exception as error:  # its message may quote any part of the URL
        raise ValueError(f"pymongo refuses the URL with {type(error).__name__}") from None


def _moment(seconds: float) -> datetime.datetime:
    """Sacred's times are in UTC, and name no zone."""
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).replace(tzinfo=None)
