env: Acrobot-v1
algo:
  name: dqn
  minibatch: {grid: [128, 256]}
stop: {steps: 100_000}
eval: {every_steps: 1_000_000, episodes: 30}
tune: {metric: eval/reward_mean, fresh_seeds: 0, fresh_episodes: 0, seeds: 2}
seed: 100
