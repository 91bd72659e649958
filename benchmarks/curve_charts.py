"""Draws Pong's learning curve for docs/reference/scores.md, from its file in benchmarks/curves."""

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter

import curves
from chart import DOCS, OURS
from score_cases import TABLES


def main() -> None:
    (case,) = TABLES["pong"]
    curve = next(iter(curves.read(case.command).values()))
    steps = [point.steps for point in curve]
    scores = [point.score for point in curve]
    plt.rcParams["font.size"] = 9
    figure, axes = plt.subplots(figsize=(4.3, 3), layout="constrained")
    axes.plot(steps, scores, color=OURS, linewidth=1.2, label="PPO", marker="o", markevery=[-1])
    axes.set_title("Pong", loc="left", fontweight="bold", fontsize=10)
    axes.set(xlabel="Steps", ylabel="Reward", xlim=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "images/pong.png", dpi=100)


if __name__ == "__main__":
    main()
