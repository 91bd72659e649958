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
  name: apex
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
    min: null
    max: null
    log: false
  epsilon: 0.4
  double: true
  dueling: true
  quantiles: 1
  huber: 1.0
  epsilon_spread: 7.0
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
  actor_gain: 0.01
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
  restarts: 3
  timeout_seconds: 300.0
  address: null
  cpus: null
  gpus: 0.0
  wait_seconds: 60.0
  files: []
learner:
  url: null
  timeout_seconds: 600.0
  retry_seconds: 120.0
  max_reply_mb: 1024
stop:
  steps: null
  reward: null
  seconds: null
  iterations: 4
  metric: null
eval:
  every_steps: null
  episodes: 20
  seed: 1000
  stochastic: false
  metric: reward_mean
  mode: max
  env: {}
checkpoint:
  every_steps: null
  every_iterations: null
  every_seconds: 60.0
  keep: 3
callbacks: []
init_from: null
storage: null
track: null
seed: 0
threads: 1
device: auto
