"""What workers say reaches the user once, and in the right place."""

import json
import logging
import warnings

import numpy as np
import pytest

import rollick
from rollick import RollickWarning
from rollick.base.seeds import env_seeds
from support.command import call_command
from support.run_tools import TINY, as_arguments, resume, train
from support.worker_envs import Talkative, vector

pytestmark = pytest.mark.process


@pytest.mark.slow
def test_callbacks_get_what_can_cross_of_each_final_info_and_notices_come_once(caplog):
    episodes = []

    class Keeping(rollick.Callback):
        def on_episode_end(self, episode):
            episodes.append(episode)

    with warnings.catch_warnings(record=True, action="always") as caught, caplog.at_level(logging.INFO, "rollick"):
        train(3, {"workers.count": 2, "env.count": 3}, Talkative, callbacks=[Keeping()])
    said = [(warning.category, str(warning.message)) for warning in caught if "worker_envs" in warning.filename]
    assert said == [(RollickWarning, "mind the gap"), (FutureWarning, "old lever")]
    assert caplog.messages.count("oiling") == 1
    assert {episode.env_index for episode in episodes} == {0, 1, 2}
    for episode in episodes:
        np.testing.assert_array_equal(episode.info["nested"].pop("array"), [0, 1])
        seed = env_seeds(0, 3, "training")[episode.env_index]
        place = (1 + episode.env_index // 2, 2)
        assert episode.info == {"seed": seed, "place": place, "threads": "1", "nested": {}}


@pytest.mark.slow
def test_with_json_their_prints_stay_off_stdout():
    settings = as_arguments({**TINY, "workers.count": 2, "env.count": 3, "stop.iterations": 1})
    done = call_command("train", "support.worker_envs:Talkative", *settings, "--json")
    assert json.loads(done.stdout)["steps"] > 0 and "from C" in done.stderr
    assert done.stderr.count("warning: mind the gap") == 1
    assert "2 processes with 1 or 2 envs each" in done.stderr


def test_each_worker_makes_a_whole_vector_env():
    with rollick.Trainer(vector, {**TINY, "workers.count": 2}) as trainer:
        assert trainer.parts.env.count == trainer.parts.chosen["env.count"] == 6
        assert trainer.step()["iteration"] == 1
        trainer.save()
    with pytest.warns(RollickWarning, match="there were 6 envs, and now there are 3"):
        assert resume(trainer.path, 2, {"workers.count": 0}, env=vector).resume == "fresh"
