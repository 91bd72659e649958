CartPole-v1: {policy: MlpPolicy, n_timesteps: !!float 1e5, n_envs: 8, n_steps: 32, learning_rate: lin_1e-3}
