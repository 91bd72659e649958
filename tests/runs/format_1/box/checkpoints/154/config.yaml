name: null
preset: none
env:
  id: Pendulum-v1
  kwargs: {}
  count: 2
  max_episode_steps: 20
  backend: gymnasium
  threads: null
  atari: null
  wrappers: []
  frame_stack: 1
  action_mask: true
  durations: true
algo:
  name: ppo
  lr:
    schedule: linear
    start: 0.02
    end: 0.001
    steps: 150
  gamma: 0.99
  gae_lambda: 0.95
  rollout: 16
  epochs: 10
  minibatch: 16
  sequence_length: 32
  clip: 0.2
  value_clip: null
  value_coef: 0.5
  entropy_coef: 0.0
  bounds_coef: 0.0
  kl_penalty:
    coef: 0.0
    target: 0.01
  target_kl: null
  max_grad_norm: 0.5
  adam_epsilon: 1.0e-05
  normalize_observations: true
  normalize_advantages: true
  normalize_values: true
  reward:
    shift: 0.0
    scale: 1.0
    clip: null
  rnd: null
net:
  hidden: [4, 3]
  activation: elu
  shared: true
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
  recurrent: none
  recurrent_size: 128
  module: null
  init: orthogonal
  log_std_init: 0.0
  precision: auto
  backend: auto
workers:
  count: 0
  backend: process
stop:
  steps: 150
  reward: null
  seconds: null
  iterations: null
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
