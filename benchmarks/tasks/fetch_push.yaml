# Needs: pip install gymnasium-robotics "mujoco==3.3.*"
# The rate, discount and Polyak coefficient are the RL Zoo's. The network is that of Plappert et al. (2018).
env: {id: FetchPush-v4, count: 4}
algo:
  name: sac
  lr: 1e-3
  gamma: 0.95
  tau: 0.05
  updates_per_step: 0.2
  warmup: 10_000
  temperature: 0.1
  normalize_observations: true
  replay: {hindsight: true}
net: {hidden: [256, 256, 256]}
stop: {steps: 1_000_000}
