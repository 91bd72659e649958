"""rollick eval"""

import dataclasses
from typing import Any

from rollick.base.errors import InputError, count_of
from rollick.cli.output import Json, TrustCode, answer, show
from rollick.workflows.console import notices, number


def evaluate(
    *runs: str,
    episodes: int = 20,
    seed: int = 0,
    stochastic: bool = False,
    policy: str | None = None,
    opponent: str | None = None,
    save: str | None = None,
    json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Measure a run's policy, as in: rollick eval RUN --episodes 100 env.backend=gymnasium

    Args:
        runs: Run folders or URIs, RUN@best, RUN@STEP or checkpoint folders; and as key=value, env keys to change,
            or the network's code named again.
        episodes: How many episodes each policy plays.
        seed: The same seed gives the same episodes.
        stochastic: Draw actions as in training, instead of taking the most likely one.
        policy: Of a run with several policies, the one whose rewards count.
        opponent: Plays the other agents, while the policy takes each seat in turn: random, a run or file.py:function.
        save: Write the transitions to this new .parquet file, as a dataset to learn from.
    """

    def work() -> Any:
        from rollick import evaluate
        from rollick.training import layers
        from rollick.workflows.evaluate import load_for_evaluation

        given = layers.from_arguments(filter(layers.is_setting, runs))
        names = [run for run in runs if not layers.is_setting(run)]
        if not names:
            raise InputError("Name a run to evaluate, as in: rollick eval runs/CartPole-v1-...")
        if save is not None and len(names) > 1:
            raise InputError(
                f"--save takes the episodes of one run, but {len(names)} are named. Save each to its own file."
            )
        results = []
        with notices(quiet=False):
            for name, (loaded, rest) in [
                (name, load_for_evaluation(name, given, policy, trust_code)) for name in names
            ]:
                options: dict[str, Any] = {"episodes": episodes, "seed": seed, "stochastic": stochastic, "save": save}
                options |= {"opponent": opponent, "trust_code": trust_code}
                result = evaluate(loaded, rest, **options, _whole_run=policy is None)
                results.append({"run": name, "checkpoint": str(loaded.origin.path), **dataclasses.asdict(result)})
                if not json:
                    show(_describe(name, loaded.origin.path.name, result))
                    if save is not None:
                        show(f"  saved         {count_of(sum(result.lengths), 'step')} in {save}")
        return results if len(results) > 1 else results[0]

    answer(json, work)


def _describe(name: str, checkpoint: str, result: Any) -> str:
    interval = " to ".join(map(number, result.reward_ci95)) if result.reward_ci95 else "needs two episodes"
    lines = [
        f"{name} (checkpoint {checkpoint}), {count_of(result.episodes, 'episode')}",
        f"  mean reward   {number(result.reward_mean)}",
        f"  95% interval  {interval}",
        f"  range         {number(min(result.returns))} to {number(max(result.returns))}",
        f"  mean length   {number(result.length_mean)}",
    ]
    if result.wins is not None:
        lines.append(f"  games         {result.wins:,} won, {result.draws:,} drawn, {result.losses:,} lost")
    elif len(result.reward_by_policy) > 1:
        lines += [f"  {policy:<13} {number(mean)} an agent" for policy, mean in result.reward_by_policy.items()]
    return "\n".join(lines + [f"  {metric:<13} {number(value)}" for metric, value in result.metrics.items()])
