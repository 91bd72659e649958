"""Draws the learning curves of docs/reference/scores.md from the files in benchmarks/curves."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FormatStrFormatter

import curves
from chart import DOCS, OURS, PEER
from score_cases import TABLES, TIMED_ROBOTS

Lines = dict[str, str]
"""Each row's command, by its label."""
MINUTES = "Minutes on one core"
SECONDS = "Seconds on one core"
STEPS = "Steps"
POSITIONS = {
    MINUTES: lambda point: point.seconds / 60,
    SECONDS: lambda point: point.seconds,
    STEPS: lambda point: point.steps,
}
ROBOTS = {
    env: {"Simba": f"{env} algo=simba", "Rollick's SAC": f"{env} algo=sac", "SB3's SAC": f"sb3 {env}"}
    for env in TIMED_ROBOTS
}


def draw(axes: Axes, title: str, lines: Lines, axis: str) -> None:
    for label, command in lines.items():
        color = PEER if command.startswith("sb3") else OURS
        style = {"color": color, "linestyle": "--" if "algo=sac" in command else "-", "linewidth": 1.2}
        for number, curve in enumerate(curves.read(command).values()):
            positions = list(map(POSITIONS[axis], curve))
            scores = [point.score for point in curve]
            axes.plot(positions, scores, label=None if number else label, **style)
            axes.plot(positions[-1], scores[-1], "o", color=color)
    axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
    axes.set(xlabel=axis, ylabel="Reward", **{"xscale": "log"} if axis == SECONDS else {"xlim": 0})
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis == STEPS else FormatStrFormatter("%g"))
    axes.spines[["top", "right"]].set_visible(False)


def save(name: str, panels: dict[str, Lines], axis: str) -> None:
    figure = plt.figure(figsize=(4.3 * len(panels), 3.2), layout="constrained")
    for number, (title, lines) in enumerate(panels.items(), 1):
        draw(figure.add_subplot(1, len(panels), number), title, lines, axis)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(DOCS / f"images/{name}.png", dpi=100)


def main() -> None:
    plt.rcParams["font.size"] = 9
    save("pong", {"Pong": {"PPO, likeliest actions": TABLES["pong"][0].command}}, STEPS)
    save("minutes", ROBOTS, MINUTES)
    save("cartpole", {"CartPole-v1": {"Rollick's PPO": "CartPole-v1", "SB3's PPO": "sb3 CartPole-v1"}}, SECONDS)


if __name__ == "__main__":
    main()
