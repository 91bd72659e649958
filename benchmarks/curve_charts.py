"""Draws the learning curves of docs/reference/scores.md from the files in benchmarks/curves."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

import curves
from chart import DOCS, OURS, PEER
from score_cases import TABLES, TIMED_ROBOTS

Lines = dict[str, str]
"""Each row's command, by its label."""
STYLES = {"Rollick's SAC": {"color": OURS, "linestyle": "--"}, "SB3's SAC": {"color": PEER}}
AGAINST_TIME = {
    env: {
        "Simba": f"{env} algo=simba",
        "Rollick's SAC": f"{env} algo=sac",
        "SB3's SAC": f"sb3 {env}",
    }
    for env in TIMED_ROBOTS
}


def draw(axes: Axes, title: str, lines: Lines, against_time: bool) -> None:
    for label, command in lines.items():
        style = STYLES.get(label, {"color": OURS})
        for curve in curves.read(command).values():
            positions = [point.seconds / 60 if against_time else point.steps for point in curve]
            scores = [point.score for point in curve]
            axes.plot(positions, scores, linewidth=1.2, label=label, marker="o", markevery=[-1], **style)
    axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
    axes.set(xlabel="Minutes on one core" if against_time else "Steps", ylabel="Reward", xlim=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.98), ncols=len(lines), columnspacing=0.8)


def save(name: str, panels: dict[str, Lines], *, against_time: bool) -> None:
    figure = plt.figure(figsize=(4.3 * len(panels), 3), layout="constrained")
    for number, (title, lines) in enumerate(panels.items(), 1):
        draw(figure.add_subplot(1, len(panels), number), title, lines, against_time)
    figure.savefig(DOCS / f"images/{name}.png", dpi=100)


def main() -> None:
    plt.rcParams["font.size"] = 9
    save("pong", {"Pong": {"PPO": TABLES["pong"][0].command}}, against_time=False)
    measured = {env: lines for env, lines in AGAINST_TIME.items() if curves.read(lines["Simba"])}
    save("minutes", measured, against_time=True)


if __name__ == "__main__":
    main()
