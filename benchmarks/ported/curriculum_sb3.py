"""Masks, and a curriculum that deals one more card whenever four episodes in five succeed."""

import sys

import numpy as np
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from tasks.toys import Sorting


class MoreCards(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_end(self):
        envs = self.training_env
        cards = envs.get_attr("cards")[0]
        self.logger.record("cards", cards)
        if np.mean(self.model.ep_success_buffer) > 0.8 and cards < 6:
            envs.env_method("set_wrapper_attr", "cards", cards + 1)


seed = int(sys.argv[1])
envs = make_vec_env(Sorting, 8, seed, env_kwargs={"cards": 2})
model = MaskablePPO("MlpPolicy", envs, n_steps=256, seed=seed)
model.learn(100_000, callback=MoreCards())
model.save("sorting")
print(evaluate_policy(model, make_vec_env(Sorting, 1, seed + 100, env_kwargs={"cards": 6}), 200)[0])
