cartpole-ppo:
  env: CartPole-v1
  run: PPO
  stop: {timesteps_total: 100000}
  config: {num_workers: 1, train_batch_size: 256, num_sgd_iter: 2, model: {fcnet_hiddens: [32]}}
