env: LunarLander-v3
algo:
  name: dqn
  lr: {schedule: linear, start: 1e-3, end: 1e-4}
  minibatch: 128
  gamma: {grid: [0.99, 0.995]}
  n_step: {grid: [3, 8]}
net: {hidden: [128, 128]}
stop: {steps: 100_000}
eval: {every_steps: 1_000_000, episodes: 30}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 2}
seed: 100
