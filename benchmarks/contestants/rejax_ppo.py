"""rejax's PPO, compiled whole by JAX. Compiling is not timed, and the reward is that of an evaluation at the end."""

import time

import jax
from rejax import PPO

import work


def main() -> None:
    algo = PPO.create(
        env=work.ENV,
        num_envs=work.ENVS,
        num_steps=work.ROLLOUT,
        num_epochs=work.EPOCHS,
        num_minibatches=work.ENVS * work.ROLLOUT // work.MINIBATCH,
        learning_rate=work.RATE,
        ent_coef=0.0,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    )
    timed = work.ITERATIONS - work.WARM_UP_ITERATIONS

    def iterations(count: int) -> jax.stages.Wrapped:
        return jax.jit(lambda start: jax.lax.fori_loop(0, count, lambda _, now: algo.train_iteration(now), start))

    state = iterations(work.WARM_UP_ITERATIONS)(algo.init_state(jax.random.PRNGKey(work.options()["seed"])))
    train = iterations(timed).lower(jax.block_until_ready(state)).compile()
    started = time.perf_counter()
    state = jax.block_until_ready(train(state))
    speed = timed * work.ENVS * work.ROLLOUT / (time.perf_counter() - started)
    _, returns = algo.eval_callback(algo, state, state.rng)
    work.report(int(state.global_step), int(state.actor_ts.step), float(returns.mean()), steps_per_second=speed)


if __name__ == "__main__":
    main()
