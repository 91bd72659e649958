name: null
preset: none
env:
  id: Pendulum-v1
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
  name: sac
  lr: 0.01
  minibatch: 8
  max_grad_norm: null
  adam_epsilon: 1.0e-08
  normalize_observations: true
  gamma: 0.99
  rollout: 8
  n_step: 1
  warmup: 10
  updates_per_step: 1.0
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
  tau: 0.005
  target_every: null
  reward:
    shift: 0.0
    scale: 1.0
    clip: null
  critic_lr: null
  temperature: 1.0
  temperature_lr: null
  target_entropy: null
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
