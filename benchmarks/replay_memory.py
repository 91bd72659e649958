"""Fills a tenth of a million-step Atari replay through `train`, and prints the memory that a whole one would take."""

import tempfile
from pathlib import Path

import psutil

import rollick

ROWS, FIRST_ROWS = 100_000, 4_000


def main() -> None:
    settings = {"algo": {"name": "dqn", "warmup": 10**9, "replay": {"size": ROWS + FIRST_ROWS, "prioritized": True}}}
    process = psutil.Process()
    with (
        tempfile.TemporaryDirectory() as folder,
        rollick.Trainer(
            "ALE/Pong-v5", settings | {"workers.count": 0, "stop.steps": None}, out=Path(folder) / "run"
        ) as trainer,
    ):
        marks = []
        for steps in (FIRST_ROWS, FIRST_ROWS + ROWS):
            while trainer.metrics["steps"] < steps:
                trainer.step()
            marks.append((trainer.metrics["steps"], process.memory_info().rss))
        on_disk = sum(path.stat().st_size for path in trainer.save().glob("replay-*"))
    (first_steps, first_bytes), (steps, used_bytes) = marks
    per_step = (used_bytes - first_bytes) / (steps - first_steps)
    print(f"{steps - first_steps:,} steps took {(used_bytes - first_bytes) / 1e6:,.0f} MB: {per_step:,.0f} bytes each.")
    print(f"A million take {per_step / 1e3:.2f} GB, beside the {first_bytes / 1e9:.2f} GB of the process itself.")
    print(f"In a checkpoint, the replay takes {on_disk / 1e6:,.0f} MB.")


if __name__ == "__main__":
    main()
