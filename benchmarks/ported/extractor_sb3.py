"""A features extractor of one's own, with Weights & Biases."""

import sys

import wandb
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from wandb.integration.sb3 import WandbCallback

from tasks.toys import Catch


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space, features_dim=64):
        super().__init__(space, features_dim)
        convolution = nn.Conv2d(space.shape[0], 16, 6, 6)
        self.layers = nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(576, features_dim), nn.ReLU())

    def forward(self, image):
        return self.layers(image)


seed = int(sys.argv[1])
no_requests = wandb.Settings(x_disable_meta=True, x_disable_stats=True, x_disable_machine_info=True)
run = wandb.init(project="catch", sync_tensorboard=True, mode="offline", settings=no_requests)
envs = make_vec_env(Catch, 8, seed)
options = {"features_extractor_class": Extractor}
model = PPO("CnnPolicy", envs, n_steps=256, policy_kwargs=options, tensorboard_log="logs", seed=seed)
model.learn(40_000, callback=WandbCallback())
run.finish()
print(evaluate_policy(model, make_vec_env(Catch, 1, seed + 100), 200)[0])
