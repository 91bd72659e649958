env:
  id: CartPole-v1
  count: 2
  max_episode_steps: 20
preset: none
net:
  hidden: [4]
threads: 1
stop:
  iterations: 4
algo:
  rollout: 16
  minibatch: 16
  lr:
    loguniform: [0.001, 0.1]
checkpoint:
  keep: 1
tune:
  trials: 2
  parallel: 0
  fresh_seeds: 1
  fresh_episodes: 2
