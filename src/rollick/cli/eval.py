"""rollick eval"""

from typing import Any

from rollick.base.errors import InputError, brief, count_of
from rollick.cli.output import Json, TrustCode, show, with_json
from rollick.workflows.console import interval, notices, number, say

_MAX_INFO_KEYS = 20


@with_json
def evaluate(
    *runs: str,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    policy_seed: int | None = None,
    stochastic: bool = False,
    policy: str | None = None,
    opponent: str | None = None,
    render: bool = False,
    trace: bool = False,
    video: str | None = None,
    save: str | None = None,
    table: str | None = None,
    json: Json = False,
    trust_code: TrustCode = False,
) -> Any:
    """Evaluate or watch a run's policy, as in: rollick eval RUN --episodes 100 env.max_episode_steps=2000

    Args:
        runs: Run folders, URIs, RUN@best, RUN@STEP, RUN@all or checkpoint folders; for a baseline, an env.
            Env and workers keys may follow as key=value. A value of '{grid: [A, B]}' evaluates both.
        episodes: How many episodes each policy plays. The default is 20, unless --steps is given.
        steps: Play whole episodes until they add up to this many steps.
        seed: Seeds the episodes. The same seed gives the same episodes.
        policy_seed: A separate seed for sampling the policy's actions. The default is --seed.
        stochastic: Sample actions as in training, instead of taking the most likely one.
        policy: Which of a multi-agent run's policies to evaluate. Or a baseline: random or file.py:function.
        opponent: Who plays the other agents: random, a run or file.py:function. Sides alternate between games.
        render: Show the env in a window.
        trace: Print and plot each step's observation, action and reward.
        video: Record a new .mp4 or .gif file. A folder gets one file for each episode.
        save: Write every step to a new .parquet file, which offline algorithms can train on.
        table: Write one row for each episode to a new .csv or .parquet file.
    """
    from rollick import evaluate
    from rollick.config import reading

    overrides = reading.from_arguments(filter(reading.is_setting, runs))
    names = [run for run in runs if not reading.is_setting(run)]
    if not names:
        raise InputError("Name a run to evaluate, as in: rollick eval runs/CartPole-v1-...")
    options: dict[str, Any] = {"episodes": episodes, "steps": steps, "seed": seed, "policy_seed": policy_seed}
    options |= {"stochastic": stochastic, "policy": policy, "opponent": opponent}
    options |= {"render": render, "trace": trace, "trust_code": trust_code}
    files: dict[str, Any] = {"video": video, "save": save, "table": table}
    on_result = None if json else lambda result: show(_describe(result, policy))
    with notices(quiet=False):
        found = evaluate(names if len(names) > 1 else names[0], overrides, **options, **files, _on_result=on_result)
    for path in filter(None, files.values()):
        say(f"Wrote {path}")
    return [result.summary() for result in found] if isinstance(found, list) else found.summary()


def _why_no_interval(result: Any) -> str:
    if result.episodes == 1:
        return "needs two episodes"
    if len(set(result.returns)) == 1:
        return "none, since all episodes have the same return"
    if result.wins is not None:
        return "none, since all games from the same side had the same result"
    return "none, since the parallel envs all played the same episode. If the env ignores its seed, use env.count=1"


def _info(result: Any, key: str) -> str:
    """The sum, mean and last value of an info key, averaged over episodes; or one figure if all three are equal."""
    texts = {}
    for statistic in ("sum", "mean", "last"):
        std = result.info_std[f"{key}/{statistic}"]
        texts[statistic] = number(result.info[f"{key}/{statistic}"]) + (f" +/- {number(std)}" if std else "")
    if len(set(texts.values())) == 1:
        return texts["mean"]
    return ", ".join(f"{statistic} {text}" for statistic, text in texts.items())


def _describe(result: Any, policy: str | None) -> str:
    who = f"checkpoint {result.checkpoint.rpartition('/')[2]}" if result.checkpoint else policy or "random"
    changes = [f"{key}={value if isinstance(value, str) else brief(value)}" for key, value in result.overrides.items()]
    title = ", ".join([f"{result.run} ({who})", *changes, count_of(result.episodes, "episode")])
    rows = [
        ("mean reward", number(result.reward_mean)),
        ("95% interval", interval(result.reward_ci95) or _why_no_interval(result)),
        ("std", number(result.reward_std)),
        ("range", f"{number(min(result.returns))} to {number(max(result.returns))}"),
        ("mean length", number(result.length_mean)),
    ]
    has_opponent = result.wins is not None
    if has_opponent:
        rows.append(("games", f"{result.wins:,} won, {result.draws:,} drawn, {result.losses:,} lost"))
    if result.opening:
        moves = count_of(result.opening, "random move")
        rows.append(("openings", f"up to {moves} for each player, since the games would otherwise repeat"))
    if len(result.policies) > (2 if has_opponent else 1):
        for name, stats in result.policies.items():
            spread = f"std {number(stats['reward_std'])}, 95% interval {interval(stats['reward_ci95']) or 'none'}"
            rows.append((name, f"{number(stats['reward_mean'])} per agent ({spread})"))
    keys = [name.removesuffix("/sum") for name in result.info if name.endswith("/sum")]
    rows += [(f"info {key}", _info(result, key)) for key in keys[:_MAX_INFO_KEYS]]
    if len(keys) > _MAX_INFO_KEYS:
        rows.append(("info", f"{len(keys) - _MAX_INFO_KEYS} more keys are in --json"))
    rows += [(metric, number(value)) for metric, value in result.metrics.items()]
    width = max(len(label) for label, _ in rows) + 1
    return "\n".join([title, *(f"  {label:<{width}} {text}" for label, text in rows)])
