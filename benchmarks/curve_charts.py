"""Draws the learning curves of docs/reference/scores.md from the files in benchmarks/curves."""

from typing import Literal, NamedTuple

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

import curves
from chart import DOCS, OURS
from score_cases import TABLES

MOST_COLUMNS = 3


class Line(NamedTuple):
    label: str
    command: str
    colour: str = OURS


class Panel(NamedTuple):
    title: str
    lines: list[Line]
    against: Literal["steps", "seconds"] = "steps"


CHARTS = {
    "pong": [Panel("Pong", [Line("PPO", TABLES["pong"][0].command)])],
}


def draw(axes: Axes, panel: Panel) -> None:
    for line in panel.lines:
        for number, curve in enumerate(curves.read(line.command).values()):
            positions = [getattr(point, panel.against) for point in curve]
            scores = [point.score for point in curve]
            label = None if number else line.label
            axes.plot(positions, scores, color=line.colour, linewidth=1.2, label=label, marker="o", markevery=[-1])
    axes.set_title(panel.title, loc="left", fontweight="bold", fontsize=10)
    axes.set(xlabel="Steps" if panel.against == "steps" else "Seconds on one core", ylabel="Reward", xlim=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)


def main() -> None:
    plt.rcParams["font.size"] = 9
    for name, panels in CHARTS.items():
        columns = min(len(panels), MOST_COLUMNS)
        rows = -(-len(panels) // columns)
        figure = plt.figure(figsize=(4.3 * columns, 3 * rows), layout="constrained")
        for number, panel in enumerate(panels, 1):
            draw(figure.add_subplot(rows, columns, number), panel)
        figure.savefig(DOCS / f"images/{name}.png", dpi=100)


if __name__ == "__main__":
    main()
