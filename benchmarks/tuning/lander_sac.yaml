env: {id: LunarLanderContinuous-v3, count: 8}
algo:
  name: sac
  lr: {schedule: linear, start: 2e-3, end: 1e-4}
  minibatch: 128
  warmup: 5000
  tau: 0.02
  updates_per_step: 0.25
  n_step: {grid: [5, 10]}
  gamma: {grid: [0.99, 0.995]}
net: {hidden: [64, 64]}
stop: {steps: 250_000}
eval: {every_steps: 1_000_000, episodes: 30}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 3}
seed: 100
