name: null
preset: none
env:
  id: "support.config_secrets:make"
  kwargs:
    api_key: hunter22
    db: "postgres://me:hunter22@db.invalid/x"
    mode: None
    fill: NaN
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
  name: ppo
  lr: 0.001
  gamma: 0.99
  gae_lambda: 0.95
  rollout: 16
  epochs: 1
  minibatch: 256
  sequence_length: 32
  clip: 0.2
  value_coef: 0.5
  entropy_coef: 0.0
  bounds_coef: 0.0
  bounds_start: 1.1
  max_grad_norm: 0.5
  adam_epsilon: 1.0e-05
  normalize_observations: true
  normalize_advantages: true
  normalize_values: true
  reward:
    shift: 0.0
    scale: 1.0
    clip: null
    min: null
    max: null
    log: false
  value_clip: null
  kl_penalty:
    coef: 0.0
    target: 0.01
  target_kl: null
  bootstrap_truncated: true
  cloning_coef: 0.2
  cloning_minibatch: 256
  rnd: null
net:
  hidden: [8]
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
  preprocessor:
    id: "support.config_secrets:preprocess"
    kwargs:
      token: hunter22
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
  iterations: 2
  metric: null
eval:
  every_steps: 1000
  episodes: 2
  seed: 1000
  stochastic: false
  metric: reward_mean
  mode: max
  env: {}
checkpoint:
  every_steps: null
  every_iterations: null
  every_seconds: 60.0
  keep: 1
callbacks: []
init_from: null
storage: null
track: null
seed: 0
threads: 1
device: auto
