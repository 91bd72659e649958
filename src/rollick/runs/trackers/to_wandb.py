"""A run in Weights & Biases. It has the id of Rollick's, so a resume finds it from any machine."""

import json
import os
import re
import stat
from pathlib import Path
from typing import Any, NamedTuple

import wandb

from rollick.runs.metrics_log import METRICS
from rollick.runs.trackers.tracker import Line, Outcome, RunInfo, Tracker

_STEPS = "steps"
_RESUMES = "rollick/resumes"
_VIDEOS = "videos"
_MAX_VIDEO_BYTES = 100 * 2**20
_RECENT_BYTES = 64 * 2**20
# This process is not the one that trains, so its facts would mislead. Gathering them also asks a cloud's metadata host.
_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(
        ("x_disable_meta", "x_disable_stats", "x_disable_machine_info", "disable_git", "disable_code"), True
    ),
    "x_save_requirements": False,
    "console": "off",
    "silent": True,
}


class _Video(NamedTuple):
    written_at: float
    size: int
    path: Path


class WandB(Tracker):
    def __init__(self, info: RunInfo) -> None:
        super().__init__(info)
        self._settings = info.config["track"]["wandb"]
        self._seen_videos: set[_Video] = set()
        self._sent_videos: set[_Video] = set()

    def open(self) -> str:
        settings, resumes = self._settings, len(self.info.resumes)
        mode = settings["mode"] or os.environ.get("WANDB_MODE", "online")
        run_id = re.sub(r"\W", "_", str(self.info.record["id"]))[:40]
        if mode != "online" and resumes:  # offline nothing can be continued, so each resume is a run with all metrics
            run_id += f"-{resumes}"
        self._run = run = wandb.init(
            **{key: settings[key] for key in ("entity", "group", "tags")},
            project=settings["project"] or os.environ.get("WANDB_PROJECT") or "rollick",
            id=run_id,
            name=self.info.config["name"] or Path(self.info.path).name,
            mode=mode,
            resume="allow" if mode == "online" else None,
            settings=wandb.Settings(**_SETTINGS),
        )
        run.define_metric("*", step_metric=_STEPS)
        if run.resumed:
            kept_steps = self.info.steps_kept_since(int(run.summary.get(_RESUMES, 0)))
            self.known_steps = min(int(run.summary.get(_STEPS, -1)), kept_steps)
        run.summary.update({_RESUMES: resumes, "rollick/status": "running"})
        return "disabled" if run.disabled else run.url or f"offline in {Path(run.dir).parent}"

    def write_config(self) -> None:
        self._run.config.update(self.info.config, allow_val_change=True)

    def write(self, lines: list[Line]) -> None:
        for line in lines:
            self._run.log({**line.values, _STEPS: line.steps})

    def heartbeat(self) -> None:
        """A file is taken as whole once it has stayed the same for a period."""
        videos = self._videos()
        self._send(videos & self._seen_videos)
        self._seen_videos = videos

    def _videos(self) -> set[_Video]:
        folder = Path(self.info.path, _VIDEOS)
        files = (path for path in folder.rglob("*") if path.suffix.lower() in (".mp4", ".gif"))
        facts = ((path, path.lstat()) for path in files)
        return {_Video(fact.st_mtime, fact.st_size, path) for path, fact in facts if stat.S_ISREG(fact.st_mode)}

    def _send(self, videos: set[_Video]) -> None:
        for video in sorted(videos - self._sent_videos):
            if video.written_at >= self.info.started_at and video.size <= _MAX_VIDEO_BYTES:
                caption = str(video.path.relative_to(Path(self.info.path, _VIDEOS)))
                media = wandb.Video(str(video.path), caption=caption, format=video.path.suffix[1:].lower())
                self._run.log({"video": media, _STEPS: self._steps_at(video.written_at)})
            self._sent_videos.add(video)

    def _steps_at(self, moment: float) -> int:
        """To within an iteration. When the log was last written tells how the run's clock stands to the wall's."""
        log = Path(self.info.path, METRICS)
        if not log.exists():  # the first iteration has not ended
            return 0
        with log.open("rb") as file:
            facts = os.fstat(file.fileno())
            start = file.seek(max(facts.st_size - _RECENT_BYTES, 0))
            texts = file.read(facts.st_size - start).split(b"\n")[bool(start) : -1]
        steps = 0
        latest = None
        for line in map(json.loads, reversed(texts)):
            latest = latest or line
            steps = line["steps"]
            if latest["seconds"] - line["seconds"] >= facts.st_mtime - moment:
                break
        return int(steps)

    def end(self, outcome: Outcome) -> None:
        self._send(self._videos())
        self._run.summary["rollick/status"] = str(outcome)
        self._run.finish(exit_code=int(outcome.status == "failed"))
