"""Compares policies of rollick/TrafficMerge-v1 on the same episodes, for the table in docs/guides/traffic.md."""

import argparse

import numpy as np
from scipy import stats

import rollick
from rollick.tasks.traffic.baselines import full_speed, hold_back
from rollick.tasks.traffic.priority_merge import PriorityMerge, PriorityMergeEnv

ENV = "rollick/TrafficMerge-v1"
UNUSED_SEED = 5000


class Zipper(PriorityMerge):
    def nodes(self) -> str:
        return super().nodes().replace("priority", "zipper")

    def connections(self) -> str:
        return "<connections/>"


class ZipperEnv(PriorityMergeEnv):
    road_type = Zipper


class Results(rollick.Callback):
    def __init__(self) -> None:
        self.by_seed: dict[str, dict] = {}

    def on_episode_end(self, episode: rollick.Episode) -> None:
        self.by_seed[episode.info["seed"]] = episode.info

    def of(self, key: str) -> np.ndarray:
        return np.array([info[key] for _, info in sorted(self.by_seed.items())])


def play(subject: str, episodes: int, policy: object = None, *, all_human: bool = False) -> Results:
    results = Results()
    settings = {"env.count": 4, "env.kwargs.all_human": all_human}
    rollick.evaluate(
        subject, settings, policy=policy, episodes=episodes, seed=UNUSED_SEED, callbacks=[results], quiet=True
    )
    return results


def change(results: Results, baseline: Results) -> str:
    """Of the time lost, as a share of the baseline's mean, with Student's paired 95% interval."""
    assert results.by_seed.keys() == baseline.by_seed.keys()
    if results is baseline:
        return ""
    ours, theirs = results.of("time_lost"), baseline.of("time_lost")
    low, high = np.divide(stats.ttest_rel(ours, theirs).confidence_interval(), theirs.mean())
    return f"{ours.mean() / theirs.mean() - 1:+.0%} ({low:+.0%} to {high:+.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*")
    parser.add_argument("--episodes", type=int, default=64)
    given = parser.parse_args()
    human = play(ENV, given.episodes, full_speed, all_human=True)
    by_hand = play(ENV, given.episodes, hold_back)
    rows = {"All human": human, "`full_speed`": play(ENV, given.episodes, full_speed), "`hold_back`": by_hand}
    rows |= {run: play(run, given.episodes) for run in given.runs}
    rollick.extend.register_env("zipper", ZipperEnv)
    rows["All human, at a zipper"] = play("zipper", given.episodes, full_speed, all_human=True)
    print("| Driver | `time_lost` | Against humans | Against `hold_back` | `outflow` | `speed` | `collisions` |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, results in rows.items():
        lost, outflow, speed = (results.of(key).mean() for key in ("time_lost", "outflow", "speed"))
        cells = [name, f"{lost:,.0f}", change(results, human), change(results, by_hand), f"{outflow:,.0f}"]
        print("|", " | ".join([*cells, f"{speed:.1f}", str(results.of("collisions").sum())]), "|")


if __name__ == "__main__":
    main()
