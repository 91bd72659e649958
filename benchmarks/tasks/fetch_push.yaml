# Needs: pip install gymnasium-robotics "mujoco==3.3.*"
# At first one step in 50 moves the block. Priorities find those steps, and a fixed temperature keeps them coming.
env: {id: FetchPush-v4, count: 4}
algo:
  name: simba
  lr: 1e-3
  gamma: 0.95
  tau: 0.05
  minibatch: 256
  updates_per_step: 0.25
  warmup: 30_000
  temperature: 0.05
  temperature_lr: 0
  replay: {hindsight: true, prioritized: true, beta: 0.4}
stop: {steps: 200_000}
