env: Walker2d-v5
net:
  hidden: {zip: [[64, 64], [128, 128]]}
  activation: {zip: [tanh, relu]}
  log_std_init: {grid: [-0.5, -1.0]}
workers: {count: 0}
eval: {every_steps: 1_000_000, episodes: 10}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 1}
seed: 100
