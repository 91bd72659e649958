"""Which checkpoint is the best."""

import gymnasium
import pytest

import rollick
from rollick.runs import checkpoint, ranking
from support.run_envs import Paying
from support.run_tools import manifest, train


@pytest.mark.parametrize(
    ("history", "best"),
    [
        pytest.param([(2, 50), (100, 1), (300, 3), (500, 2)], 2, id="a few early episodes"),
        pytest.param([(100, 50), (10_000, 3)], 0, id="a hundred are enough for good"),
        pytest.param([(1, 50), (15, 3), (20, 2)], 1, id="never a hundred"),
        pytest.param([(0, None), (0, None)], 1, id="no episode"),
        pytest.param([(0, None), (1, -5)], 1, id="one episode"),
        pytest.param([(100, 3), (200, 3)], 1, id="equals"),
    ],
)
def test_only_scores_that_rest_on_enough_episodes_compete(tmp_path, history, best):
    paths = [tmp_path / str(steps) for steps in range(len(history))]
    for steps, (episodes, score) in enumerate(history):
        facts = {"run_id": "", "steps": steps, "iteration": steps, "policies": {}, "env_revision": 0}
        scored = {"score": score, "score_episodes": episodes, "score_settles_at": 100}
        checkpoint.write_checkpoint(paths[steps], facts | scored, {})
    assert ranking.rank(paths)[0][0] == paths[best]


class SomeShort(gymnasium.Wrapper):
    """Each step costs 1, and a fifth of the episodes are short, so the first to end score far above the mean."""

    def __init__(self):
        super().__init__(Paying(-1.0))

    def reset(self, **options):
        result = self.env.reset(**options)
        self.env.length = 2 if self.np_random.random() < 0.2 else 60
        return result


@pytest.mark.parametrize("count", [16, 512])
@pytest.mark.learning
def test_the_first_short_episodes_neither_make_the_best_checkpoint_nor_stop_the_run(count):
    settings = {"env.count": count, "algo.minibatch": 4096, "checkpoint.every_iterations": 1, "checkpoint.keep": 1}
    run = train(10, settings | {"stop.reward": -3}, SomeShort)
    assert (run.history[0]["reward_mean"], run.stopped_by) == (-2, "iterations")
    assert manifest(rollick.load(f"{run.path}@best").origin.path)["iteration"] > 2
