"""A run in Weights & Biases. It has the id of Rollick's, so a resume finds it from any machine."""

import os
import re
import time
from pathlib import Path
from typing import Any

import wandb

from rollick.runs.trackers.tracker import Line, Outcome, RunInfo, Tracker

_STEPS = "steps"
_RESUMES = "rollick/resumes"
_VIDEOS = "videos"
_MAX_VIDEO_BYTES = 100 * 2**20
# This process is not the one that trains, so its facts would mislead. Gathering them also asks a cloud's metadata host.
_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(
        ("x_disable_meta", "x_disable_stats", "x_disable_machine_info", "disable_git", "disable_code"), True
    ),
    "x_save_requirements": False,
    "console": "off",
    "silent": True,
}


class WandB(Tracker):
    def __init__(self, info: RunInfo) -> None:
        super().__init__(info)
        self._settings = info.config["track"]["wandb"]
        self._videos_since = 0.0
        self._sent_videos: set[Path] = set()

    def open(self) -> str:
        settings, resumes = self._settings, len(self.info.resumes)
        mode = settings["mode"] or os.environ.get("WANDB_MODE", "online")
        run_id = re.sub(r"\W", "_", str(self.info.record["id"]))[:40]
        if mode != "online" and resumes:  # offline nothing can be continued, so each resume is a run with all metrics
            run_id += f"-{resumes}"
        self._run = run = wandb.init(
            **{key: settings[key] for key in ("project", "entity", "group", "tags")},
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
            self._videos_since = time.time()
        self._steps = max(self.known_steps, 0)
        run.summary.update({_RESUMES: resumes, "rollick/status": "running"})
        return run.url or f"offline in {Path(run.dir).parent}"

    def write_config(self) -> None:
        self._run.config.update(self.info.config, allow_val_change=True)

    def write(self, lines: list[Line]) -> None:
        for line in lines:
            self._run.log({**line.values, _STEPS: line.steps})
            self._steps = line.steps

    def heartbeat(self) -> None:
        """Sends the new files of the run's `videos` folder."""
        folder = Path(self.info.path, _VIDEOS)
        files = [path for path in folder.rglob("*") if path.suffix in (".mp4", ".gif") and not path.is_symlink()]
        for path in sorted(set(files) - self._sent_videos, key=lambda path: path.stat().st_mtime):
            if path.stat().st_mtime >= self._videos_since and path.stat().st_size <= _MAX_VIDEO_BYTES:
                video = wandb.Video(str(path), caption=str(path.relative_to(folder)), format=path.suffix[1:])
                self._run.log({"video": video, _STEPS: self._steps})
            self._sent_videos.add(path)

    def end(self, outcome: Outcome) -> None:
        self._run.summary["rollick/status"] = str(outcome)
        self._run.finish(exit_code=int(outcome.status == "failed"))
