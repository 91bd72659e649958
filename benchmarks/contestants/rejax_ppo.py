"""rejax's PPO, compiled whole by JAX. Compiling is not timed, and the reward is that of an evaluation at the end."""

import time

import jax
from rejax import PPO

import work


def main() -> None:
    task, options = work.request()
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
    main()
