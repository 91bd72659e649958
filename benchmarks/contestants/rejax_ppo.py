"""rejax's PPO, compiled whole by JAX. Its rewards are those of evaluations, since it logs no training episodes."""

import time
from typing import Any

import jax
from rejax import PPO

import work

# The values that rejax publishes for CartPole.
TUNED = {"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5, "learning_rate": 7.5e-4}
TUNED |= {"max_grad_norm": 0.5, "agent_kwargs": {"activation": "tanh"}}
TUNED_BUDGET, EVALUATE_EVERY = 100_000, 10


def solve(task: work.Task, options: dict[str, Any]) -> None:
    algo = PPO.create(env=task.env, **TUNED)

    @jax.jit
    def train(start: Any) -> tuple[Any, Any]:
        state = jax.lax.fori_loop(0, EVALUATE_EVERY, lambda _, now: algo.train_iteration(now), start)
        return state, algo.eval_callback(algo, state, state.rng)[1].mean()

    state, reward = algo.init_state(jax.random.PRNGKey(options["seed"])), 0.0
    while reward < work.SOLVED_REWARD and state.global_step < TUNED_BUDGET:
        state, reward = train(state)
    work.report(int(state.global_step), int(state.actor_ts.step), float(reward))


def run_steadily(task: work.Task, options: dict[str, Any]) -> None:
    """Compiling is not timed."""
    algo = PPO.create(
        env=task.env,
        num_envs=task.envs,
        num_steps=task.rollout,
        num_epochs=task.epochs,
        num_minibatches=task.envs * task.rollout // task.minibatch,
        learning_rate=work.RATE,
        ent_coef=0.0,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    )
    timed = task.iterations - task.warm_up_iterations

    def iterations(count: int) -> jax.stages.Wrapped:
        return jax.jit(lambda start: jax.lax.fori_loop(0, count, lambda _, now: algo.train_iteration(now), start))

    state = iterations(task.warm_up_iterations)(algo.init_state(jax.random.PRNGKey(options["seed"])))
    train = iterations(timed).lower(jax.block_until_ready(state)).compile()
    started = time.perf_counter()
    state = jax.block_until_ready(train(state))
    speed = timed * task.envs * task.rollout / (time.perf_counter() - started)
    _, returns = algo.eval_callback(algo, state, state.rng)
    work.report(int(state.global_step), int(state.actor_ts.step), float(returns.mean()), steps_per_second=speed)


if __name__ == "__main__":
    task, options = work.request()
    (solve if options.get("solve") else run_steadily)(task, options)
