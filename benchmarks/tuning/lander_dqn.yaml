env: LunarLander-v3
algo:
  name: dqn
  lr: {schedule: linear, start: 1e-3, end: 1e-4}
  minibatch: 128
  dueling: true
  n_step: {grid: [4, 8]}
  updates_per_step: 1
  normalize_observations: true
  epsilon: {schedule: linear, start: 1.0, end: 0.02, fraction: 0.1}
net: {hidden: [64, 64]}
stop: {steps: 100_000}
eval: {every_steps: 1_000_000, episodes: 30}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 3}
seed: 100
