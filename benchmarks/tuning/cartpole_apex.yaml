env: CartPole-v1
algo:
  name: apex
  n_step: {grid: [5, 10]}
  normalize_observations: {grid: [false, true]}
eval: {every_steps: 1_000_000, episodes: 30}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 8}
seed: 100
