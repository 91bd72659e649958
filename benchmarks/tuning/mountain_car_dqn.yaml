env: MountainCar-v0
algo:
  name: dqn
  lr: {schedule: linear, start: {grid: [2e-3, 4e-3]}, end: 1e-4}
  updates_per_step: {grid: [0.25, 0.5]}
stop: {steps: 120_000}
eval: {every_steps: 1_000_000, episodes: 30}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 3}
seed: 100
