"""Draws docs/images/speed.png from the tables in docs/reference/performance.md, so that the two cannot disagree."""

import re
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

DOCS = Path(__file__).resolve().parent.parent / "docs"
TITLES = {
    "W1": "PPO on CartPole: steps a second",
    "W2": "CartPole solved: seconds (less is better)",
    "W3": "SAC on Pendulum: updates a second",
    "W4": "DQN on CartPole: updates a second",
    "W5": "PPO on HalfCheetah: steps a second",
    "W6": "PPO on Pong: steps a second",
    "W8": "PPO with an LSTM on CartPole: steps a second",
    "W9": "PPO with a small CNN on MinAtar: steps a second",
}
COLUMNS = [["W1", "W8", "W9", "W6"], ["W2", "W3", "W4", "W5"]]
OURS, PEER, LIMIT = "#1f6fc4", "#8b95a3", "#d9dde3"
_ROW = re.compile(r"^\| ([^|]+) \| ([\d,.]+) \(([\d,.]+) to ([\d,.]+)\) \|", re.MULTILINE)


class Bar(NamedTuple):
    name: str
    median: float
    least: float
    most: float


def bars_of(page: str, workload: str) -> list[Bar]:
    section = page.split(f"\n## {workload}: ")[1].split("\n## ")[0]
    bars = [Bar(name, *(float(text.replace(",", "")) for text in figures)) for name, *figures in _ROW.findall(section)]
    return sorted(bars, key=lambda bar: bar.median, reverse=workload == "W2")


def draw(axes: Axes, title: str, bars: list[Bar]) -> None:
    names, medians, *_ = zip(*bars, strict=True)
    ranges = [[bar.median - bar.least for bar in bars], [bar.most - bar.median for bar in bars]]
    colours = [OURS if name.startswith("Rollick") else LIMIT if name.endswith("alone") else PEER for name in names]
    drawn = axes.barh(names, medians, xerr=ranges, color=colours, error_kw={"linewidth": 0.8})
    axes.bar_label(drawn, [f"{median:,.{int(median < 20)}f}" for median in medians], padding=4)
    axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
    axes.set(xlim=(0, 1.2 * max(bar.most for bar in bars)), ylim=(-0.6, len(bars) - 0.4), xticks=[])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    page = (DOCS / "reference/performance.md").read_text()
    plt.rcParams["font.size"] = 9
    figure = plt.figure(figsize=(13, 7.5), layout="constrained")
    for side, workloads in zip(figure.subfigures(1, len(COLUMNS)), COLUMNS, strict=True):
        tables = [bars_of(page, workload) for workload in workloads]
        panels = side.subplots(len(tables), height_ratios=list(map(len, tables)))
        for axes, workload, bars in zip(panels, workloads, tables, strict=True):
            draw(axes, TITLES[workload], bars)
    figure.savefig(DOCS / "images/speed.png", dpi=100)


if __name__ == "__main__":
    main()
