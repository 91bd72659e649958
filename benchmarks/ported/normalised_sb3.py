"""An env of one's own, with VecNormalize and EvalCallback."""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from tasks.plants import Boiler

seed = int(sys.argv[1])
envs = VecNormalize(make_vec_env(Boiler, 8, seed))
eval_env = VecNormalize(make_vec_env(Boiler, 1, seed + 100), training=False, norm_reward=False)
callback = EvalCallback(eval_env, eval_freq=20_000 // 8, best_model_save_path="best")
model = PPO("MlpPolicy", envs, n_steps=256, seed=seed)
model.learn(100_000, callback=callback)
envs.save("best/normalizer.pkl")
eval_env = VecNormalize.load("best/normalizer.pkl", make_vec_env(Boiler, 1, seed + 200))
eval_env.training = False
print(evaluate_policy(PPO.load("best/best_model"), eval_env, 200)[0])
