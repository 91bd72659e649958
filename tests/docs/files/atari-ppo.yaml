atari-ppo:
  env: BreakoutNoFrameskip-v4
  run: PPO
  config: {num_workers: 1, clip_rewards: true, lr: {grid_search: [0.0001, 0.001]}}
