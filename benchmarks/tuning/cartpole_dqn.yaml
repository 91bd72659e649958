env: CartPole-v1
algo:
  name: dqn
  lr: {schedule: linear, start: {grid: [1e-3, 2e-3]}, end: 1e-4}
  n_step: {grid: [5, 10]}
  normalize_observations: {grid: [false, true]}
stop: {steps: 50_000}
eval: {every_steps: 1_000_000, episodes: 30}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 4}
seed: 100
