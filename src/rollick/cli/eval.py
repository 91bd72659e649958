"""rollick eval"""

from typing import Any

from rollick.base.errors import InputError, brief, count_of
from rollick.cli.output import Json, TrustCode, answer, show
from rollick.workflows.console import interval, notices, number, say

_MOST_INFO_SHOWN, _KINDS = 20, ("sum", "mean", "last")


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
) -> None:
    """Measure or watch a run's policy, as in: rollick eval RUN --episodes 100 env.max_episode_steps=2000

    Args:
        runs: Run folders or URIs, RUN@best, RUN@STEP, RUN@all or checkpoint folders; or an env, for a baseline. And as
            key=value, env and workers keys, where a value can be '{grid: [A, B]}'.
        episodes: How many episodes each policy plays. The default is 20, unless --steps is given.
        steps: Play whole episodes until they have so many steps.
        seed: The same seed gives the same episodes.
        policy_seed: Seeds the policy's draws apart from the envs. The default is --seed.
        stochastic: Draw actions as in training, instead of taking the most likely one.
        policy: Of a run with several policies, the one whose rewards count. Or a baseline: random or file.py:function.
        opponent: Plays the other agents, while the policy takes each seat in turn: random, a run or file.py:function.
        render: Show the env in a window.
        trace: Print and plot each step's observation, action and reward.
        video: Write this new .mp4 or .gif file; or into this folder, a file for each episode.
        save: Write every step to this new .parquet file, which is also a dataset to learn from.
        table: Write a row for each episode to this new .csv or .parquet file.
    """

    def work() -> Any:
        from rollick import evaluate
        from rollick.config import reading

        given = reading.from_arguments(filter(reading.is_setting, runs))
        names = [run for run in runs if not reading.is_setting(run)]
        if not names:
            raise InputError("Name a run to evaluate, as in: rollick eval runs/CartPole-v1-...")
        options: dict[str, Any] = {"episodes": episodes, "steps": steps, "seed": seed, "policy_seed": policy_seed}
        options |= {"stochastic": stochastic, "policy": policy, "opponent": opponent}
        options |= {"render": render, "trace": trace, "trust_code": trust_code}
        files: dict[str, Any] = {"video": video, "save": save, "table": table}
        report = None if json else lambda result: show(_describe(result, policy))
        with notices(quiet=False):
            found = evaluate(names if len(names) > 1 else names[0], given, **options, **files, _on_result=report)
        for path in filter(None, files.values()):
            say(f"Wrote {path}")
        return [result.summary() for result in found] if isinstance(found, list) else found.summary()

    answer(json, work)


def _interval(ends: Any) -> str:
    return interval(ends) if ends else "none"


def _without_interval(result: Any) -> str:
    if result.episodes == 1:
        return "needs two episodes"
    if len(set(result.returns)) == 1:
        return "none, since all episodes have the same return"
    if result.wins is not None:
        return "none, since the games in each seat ended alike"
    return "none, since episodes that were played at once ended alike. If the env ignores its seed, use env.count=1"


def _info(result: Any, key: str) -> str:
    """Means over the episodes, with any deviation. A key that comes once in each has one figure for all kinds."""
    texts = {}
    for kind in _KINDS:
        mean, deviation = result.info[f"{key}/{kind}"], result.info_std[f"{key}/{kind}"]
        texts[kind] = number(mean) + (f" +/- {number(deviation)}" if deviation else "")
    if len(set(texts.values())) == 1:
        return texts["mean"]
    return ", ".join(f"{kind} {text}" for kind, text in texts.items())


def _describe(result: Any, policy: str | None) -> str:
    who = f"checkpoint {result.checkpoint.rpartition('/')[2]}" if result.checkpoint else policy or "random"
    changed = "".join(
        f", {key}={value if isinstance(value, str) else brief(value)}" for key, value in result.overrides.items()
    )
    rows = [
        ("mean reward", number(result.reward_mean)),
        ("95% interval", interval(result.reward_ci95) if result.reward_ci95 else _without_interval(result)),
        ("deviation", number(result.reward_std)),
        ("range", f"{number(min(result.returns))} to {number(max(result.returns))}"),
        ("mean length", number(result.length_mean)),
    ]
    if result.wins is not None:
        rows.append(("games", f"{result.wins:,} won, {result.draws:,} drawn, {result.losses:,} lost"))
    if result.opening:
        moves = count_of(result.opening, "random move")
        rows.append(("openings", f"up to {moves} for each player, since the games would otherwise repeat"))
    if len(result.policies) > 1 + (result.wins is not None):
        for name, own in result.policies.items():
            spread = f"deviation {number(own['reward_std'])}, 95% interval {_interval(own['reward_ci95'])}"
            rows.append((name, f"{number(own['reward_mean'])} an agent ({spread})"))
    keys = [name.removesuffix("/sum") for name in result.info if name.endswith("/sum")]
    rows += [(f"info {key}", _info(result, key)) for key in keys[:_MOST_INFO_SHOWN]]
    rows += [("info", f"{len(keys) - _MOST_INFO_SHOWN} more keys are in --json")] * (len(keys) > _MOST_INFO_SHOWN)
    rows += [(metric, number(value)) for metric, value in result.metrics.items()]
    width = max(len(label) for label, _ in rows) + 1
    title = f"{result.run} ({who}){changed}, {count_of(result.episodes, 'episode')}"
    return "\n".join([title, *(f"  {label:<{width}} {text}" for label, text in rows)])
