env: {id: Pendulum-v1, count: {grid: [4, 8]}}
algo:
  lr: {schedule: linear, start: {grid: [1e-3, 3e-3]}, end: 1e-4}
  gamma: {grid: [0.9, 0.95]}
  rollout: {grid: [64, 256]}
  minibatch: 64
stop: {steps: 100_000}
eval: {every_steps: 1_000_000, episodes: 30}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 3}
seed: 100
