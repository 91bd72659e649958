name: null
preset: none
env:
  id: CartPole-v1
  kwargs: {}
  count: 2
  max_episode_steps: null
  backend: auto
  threads: null
  atari: null
  wrappers: []
  frame_stack: 1
  action_mask: true
  durations: true
data: null
algo:
  name: dqn
  lr: 0.01
  minibatch: 8
  max_grad_norm: 10.0
  adam_epsilon: 1.0e-08
  normalize_observations: false
  gamma: 0.99
  rollout: 8
  n_step: 3
  warmup: 10
  updates_per_step: 0.25
  replay:
    size: 50
    prioritized: true
    alpha: 0.6
    beta:
      schedule: linear
      start: 0.4
      end: 1.0
      steps: 1000000
      fraction: 1.0
  tau: 1.0
  target_every: null
  reward:
    shift: 0.0
    scale: 1.0
    clip: null
  epsilon:
    schedule: linear
    start: 1.0
    end: 0.05
    steps: 200000
    fraction: 0.2
  double: true
  dueling: true
  quantiles: 2
  huber: 1.0
net:
  hidden: [4]
  activation: tanh
  shared: false
  shared_encoder: true
  encoder:
    id: auto
    kwargs: {}
    conv: null
    hidden: null
    activation: null
    channels: auto
  encoders: {}
  critic_only: []
  central_critic: false
  recurrent: none
  recurrent_size: 128
  module: null
  preprocessor: null
  init: orthogonal
  log_std_init: 0.0
  precision: auto
  backend: auto
policies: {}
policy_mapping: null
turns: null
selfplay: null
workers:
  count: 0
  backend: process
stop:
  steps: null
  reward: null
  seconds: null
  iterations: 4
  metric: null
checkpoint:
  every_steps: null
  every_iterations: null
  every_seconds: 60.0
  keep: 3
callbacks: []
init_from: null
seed: 0
threads: 1
device: auto
