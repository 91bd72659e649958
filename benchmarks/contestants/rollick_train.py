"""Rollick, through its ordinary `train`, with logging, checks and the last checkpoint."""

import tempfile
from pathlib import Path

import rollick
import work

ATARI = {"env": {"atari": True, "frame_stack": 4}, "net": {"hidden": [], "shared": True}, "algo.reward.clip": 1}
ON_POLICY = ("ppo", "impala")
OFF_POLICY = {"net": {"hidden": work.WIDE, "activation": "relu"}, "algo.warmup": work.WARMUP_STEPS}
SELF_PLAY = {
    "net": {"hidden": work.WIDE, "activation": "relu", "shared": True},
    "selfplay.opponents": {"champion": 1, "current": 0, "past": 0, "random": 0},
}
NETWORKS = {
    "small": {},
    "lstm": {"net": {"recurrent": "lstm", "recurrent_size": work.LSTM_SIZE}},
    "minatar": {
        "net": {"hidden": [], "shared": True},
        "net.encoder": {"conv": [{"channels": work.FILTERS}], "hidden": [work.MINATAR_HIDDEN]},
    },
    "robot": {"net": {"hidden": work.ROBOT_HIDDEN, "activation": "elu"}},
}
DQN = {"algo.updates_per_step": 1, "algo.n_step": 1, "algo.huber": 1, "algo.target_every": work.TARGET_EVERY}


def main() -> None:
    task, options = work.request()
    algo = {"name": task.algo, "rollout": task.rollout, "minibatch": task.minibatch, "lr": work.RATE}
    on_policy = {"algo.epochs": task.epochs, "algo.normalize_values": False}
    settings = {
        "preset": "none",
        "device": "cpu",
        "env.count": task.envs,
        # The peers normalise advantages only.
        "algo": algo | {"normalize_observations": False},
        "stop.iterations": task.iterations,
        **{
            **dict.fromkeys(ON_POLICY, on_policy),
            "sac": OFF_POLICY,
            # Stable-Baselines3 has no double Q-learning.
            "dqn": OFF_POLICY | DQN | {"algo.double": False, "algo.epsilon.steps": task.iterations * task.rollout // 5},
        }[task.algo],
        **NETWORKS[task.network],
        **(ATARI if task.env.startswith("ALE/") else {}),
        **(SELF_PLAY if task.env.startswith("pettingzoo") else {}),
    }
    if task.env == work.TENSOR_CARTPOLE:
        is_discrete = task.network != "robot"  # RSL-RL has only Box actions
        settings["env.kwargs"] = {"count": task.envs, "device": options.get("device", "cpu"), "discrete": is_discrete}
        settings["algo.adam_epsilon"] = 1e-8  # as in RSL-RL
    with tempfile.TemporaryDirectory() as folder:
        run = rollick.train(task.env, settings | options, out=Path(folder) / "run")
        warm, last = run.history[task.warm_up_iterations - 1], run.history[-1]
    counted = "steps" if task.algo in ON_POLICY else "updates"
    speed = (last[counted] - warm[counted]) / (last["seconds"] - warm["seconds"])
    work.report(last["steps"], last["updates"], last["reward_mean"], steps_per_second=speed)


if __name__ == "__main__":
    main()
