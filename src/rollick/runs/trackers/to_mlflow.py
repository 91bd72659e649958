"""An MLflow run. Tags on it say whose it is and how far it has got, so a resume finds it from any machine."""

import json
import os
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import filelock
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.tracking import MlflowClient

from rollick.runs.trackers.tracker import Line, Outcome, Refused, RunInfo, Tracker

_ID_TAG = "rollick_id"
_STEPS_TAG = "rollick_steps"
_RESUMES_TAG = "rollick_resumes"
_SQLITE = "sqlite:///"
_STATUSES = {"interrupted": "KILLED", "failed": "FAILED"}
_LONGEST_NAME = 230
_LONGEST_VALUE = 500
_ABANDONED = " (abandoned)"


class MLflowNames:
    """Spells names as MLflow takes them, and keeps apart those that would become the same."""

    def __init__(self) -> None:
        self._spelt: dict[str, str] = {}

    def spell(self, name: str, others: Collection[str]) -> str:
        if name not in self._spelt:
            parts = re.sub(r"[^\w.\- /]", "_", name)[:_LONGEST_NAME].split("/")
            spelt = "/".join(re.sub(r"^\.*$|^\.\.+", "_", part) for part in parts)
            is_taken = spelt in self._spelt.values() or (spelt != name and spelt in others)
            self._spelt[name] = f"{spelt}_{zlib.crc32(name.encode()):08x}" if is_taken else spelt
        return self._spelt[name]


class MLflow(Tracker):
    def __init__(self, info: RunInfo) -> None:
        super().__init__(info)
        self._names = MLflowNames()
        self._settings = info.config["track"]["mlflow"]
        self._rollick_id = re.sub(r"\W", "_", str(info.record["id"]))[:100]  # it goes into a query

    def open(self) -> str:
        url = self._settings["url"] or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{Path.cwd() / 'mlflow.db'}"
        database = url.removeprefix(_SQLITE).partition("?")[0] if url.startswith(_SQLITE) else None
        # Runs that set up a new database at the same time would ruin it.
        with filelock.FileLock(f"{database}.lock") if database else nullcontext():
            self._client = client = MlflowClient(url)
            run = self._find_run()
            kept_steps = self.info.steps_kept_since(int(run.data.tags.get(_RESUMES_TAG, 0)))
            if int(run.data.tags.get(_STEPS_TAG, -1)) > kept_steps:
                self._abandon(run)
                run = self._find_run()
        self._id = run.info.run_id
        self._stored = run.data
        self.known_steps = self._last_steps = int(run.data.tags.get(_STEPS_TAG, -1))
        if run.info.status != "RUNNING":
            client.update_run(self._id, status="RUNNING")
        tags = {_ID_TAG: self._rollick_id, "rollick_folder": self.info.path, "rollick_status": "running"}
        tags |= {_STEPS_TAG: str(self.known_steps), _RESUMES_TAG: str(len(self.info.resumes))}
        client.log_batch(self._id, tags=[RunTag(*tag) for tag in tags.items()])
        return f"run {self._id}{f' in {database}' if database else ''}"

    def _abandon(self, run: Any) -> None:
        """MLflow cannot drop the points that a resume has gone back before, so a new run takes this one's place."""
        client = self._client
        run_id = run.info.run_id
        if run_id != os.environ.get("MLFLOW_RUN_ID"):  # a job's own run keeps its name and status
            client.update_run(run_id, name=run.info.run_name.removesuffix(_ABANDONED) + _ABANDONED)
            if run.info.status in ("RUNNING", "FINISHED"):
                client.set_terminated(run_id, "KILLED")
        client.set_tag(run_id, "rollick_status", "abandoned")
        client.set_tag(run_id, _ID_TAG, f"{self._rollick_id}_abandoned")  # last, so that a retry still finds it

    def write_config(self) -> None:
        """MLflow refuses to change a parameter, so a setting that a resume has changed becomes a tag."""
        names = MLflowNames()
        settings = dict(_flattened(self.info.config, ""))
        settings = {names.spell(key, settings): value for key, value in settings.items()}
        stored, tagged = self._stored.params, self._stored.tags
        params = [Param(key, value) for key, value in settings.items() if key not in stored and value != "null"]
        changed = [key for key, value in settings.items() if stored.get(key, value) != value or f"now/{key}" in tagged]
        self._log_batch(params=params, tags=[RunTag(f"now/{key}", settings[key]) for key in changed])

    def _log_batch(self, **content: Any) -> None:
        """Tells a refusal of the content, such as one for Azure ML's limits, from a failure that may pass."""
        try:
            self._client.log_batch(self._id, **content)
        except MlflowException as error:
            if error.get_http_status_code() == 400:
                raise Refused(error.message) from error
            raise

    def _find_run(self) -> Any:
        client = self._client
        tags = {_ID_TAG: self._rollick_id}
        if given := os.environ.get("MLFLOW_RUN_ID"):
            run = client.get_run(given)
            if run.data.tags.get(_ID_TAG, self._rollick_id) == self._rollick_id:
                return run
            # A job that trains several runs: the others go under it, instead of mixing their curves with its own.
            experiment = run.info.experiment_id
            tags["mlflow.parentRunId"] = given
        else:
            experiment = self._find_experiment()
        for match in client.search_runs([experiment], f"tags.{_ID_TAG} = '{self._rollick_id}'"):
            run = client.get_run(match.info.run_id)
            if run.data.tags.get(_ID_TAG) == self._rollick_id:  # a search may lag behind `_abandon`
                return run
        name = self.info.config["name"] or Path(self.info.path).name
        return client.create_run(experiment, tags=tags, run_name=name[:_LONGEST_NAME])

    def _find_experiment(self) -> str:
        name = self._settings["experiment"] or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (given := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return given
        name = name or "rollick"
        experiment = self._client.get_experiment_by_name(name)
        return str(experiment.experiment_id if experiment else self._client.create_experiment(name))

    def write(self, lines: list[Line]) -> None:
        """A point that is sent again has the same time, and MLflow then keeps it once."""
        metrics = [
            Metric(self._names.spell(name, line.values), float(value), max(int(line.time * 1000), 0), line.steps)
            for line in lines
            for name, value in line.values.items()
        ]
        self._log_batch(metrics=metrics)
        if lines[-1].steps > self._last_steps:
            self._client.set_tag(self._id, _STEPS_TAG, lines[-1].steps)
            self._last_steps = lines[-1].steps

    def end(self, outcome: Outcome) -> None:
        self._client.set_tag(self._id, "rollick_status", str(outcome)[:_LONGEST_VALUE])
        self._client.set_terminated(self._id, _STATUSES.get(outcome.status, "FINISHED"))


def _flattened(section: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
