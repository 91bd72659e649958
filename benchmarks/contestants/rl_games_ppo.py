"""PPO of rl_games on EnvPool's envs: at a steady rate, or until CartPole is solved."""

import time
from collections import deque
from statistics import fmean
from typing import Any

from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner

import work

# The values that rl_games publishes for CartPole.
TUNED = {"num_actors": 16, "horizon_length": 32, "minibatch_size": 64, "mini_epochs": 4, "learning_rate": 2e-4}
TUNED |= {"tau": 0.9, "grad_norm": 1.0, "entropy_coef": 0.01, "clip_value": True, "reward_shaper": {"scale_value": 0.1}}
TUNED_MLP = {"units": [32, 32], "activation": "relu"}
GAUSSIAN = {"mu_activation": "None", "sigma_activation": "None", "mu_init": {"name": "default"}, "fixed_sigma": True}
GAUSSIAN |= {"sigma_init": {"name": "const_initializer", "val": 0}}


class Watcher(AlgoObserver):
    """Notes when each iteration ends, and may stop once the env is solved.

    rl_games' own mean reward is a moving average, which would pass the mark a hundred episodes later.
    """

    def __init__(self, stop_when_solved: bool) -> None:
        self.ends: list[float] = []
        self.rewards: deque[float] = deque(maxlen=work.SOLVED_EPISODES)
        self.stop_when_solved = stop_when_solved

    def after_init(self, algo: Any) -> None:
        self.agent = algo

    def process_infos(self, _infos: Any, ended: Any) -> None:
        if len(ended):
            self.rewards.extend(self.agent.current_rewards[ended].flatten().tolist())

    def after_print_stats(self, *_: Any) -> None:
        self.ends.append(time.perf_counter())
        if self.stop_when_solved and sum(self.rewards) / work.SOLVED_EPISODES >= work.SOLVED_REWARD:
            self.agent.max_frames = 1


def parameters_for(task: work.Task, options: dict[str, Any]) -> dict[str, Any]:
    config = {"name": "benchmark", "device": "cpu", "print_stats": False}
    config["torch_compile"] = False  # on a CPU it takes half a minute, and gains nothing
    config |= {"env_name": "envpool", "env_config": {"env_name": task.env, "env_type": "gymnasium"}}
    config |= {"gamma": 0.99, "e_clip": 0.2, "critic_coef": 1, "lr_schedule": None, "truncate_grads": True}
    config |= {"normalize_advantage": True, "normalize_input": False, "bounds_loss_coef": 0.0}
    if options.get("solve"):
        mlp, config = TUNED_MLP, config | TUNED | {"max_frames": work.SOLVING_STEPS}
    else:
        mlp = {"units": [64, 64], "activation": "tanh"}
        config |= {"num_actors": task.envs, "horizon_length": task.rollout, "minibatch_size": task.minibatch}
        config |= {"mini_epochs": task.epochs, "learning_rate": work.RATE, "max_epochs": task.iterations}
        config |= {"tau": 0.95, "grad_norm": 0.5, "entropy_coef": 0, "clip_value": False, "reward_shaper": {}}
    if task.env.startswith("CartPole"):
        algo, model, space = "a2c_discrete", "discrete_a2c", {"discrete": {}}
    else:
        algo, model, space = "a2c_continuous", "continuous_a2c_logstd", {"continuous": GAUSSIAN}
    network = {
        "name": "actor_critic",
        "separate": True,
        "space": space,
        "mlp": mlp | {"initializer": {"name": "default"}},
    }
    # It takes a seed of 0 for none.
    own = {"seed": options["seed"] + 1, "torch_threads": options["threads"]}
    return own | {"algo": {"name": algo}, "model": {"name": model}, "network": network, "config": config}


def main() -> None:
    task, options = work.request()
    runner = Runner(watcher := Watcher(options.get("solve", False)))
    runner.load({"params": parameters_for(task, options)})
    runner.run({"train": True})
    agent, ends = watcher.agent, watcher.ends[task.warm_up_iterations - 1 :]
    speed = (len(ends) - 1) * agent.batch_size / (ends[-1] - ends[0])
    reward = fmean(watcher.rewards) if watcher.stop_when_solved else agent.game_rewards.get_mean().item()
    work.report(agent.frame, work.steps_of(agent.optimizer), reward, steps_per_second=speed)


if __name__ == "__main__":
    main()
