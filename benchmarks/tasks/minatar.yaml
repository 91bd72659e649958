# For gymnax's four MinAtar games. Choose another as in env.kwargs.env_id=Asterix-MinAtar.
env: {id: "gymnax:make", kwargs: {env_id: Breakout-MinAtar}, count: 256}
algo:
  name: pqn
  lr: {schedule: linear, start: 1e-3, end: 2e-5}
  rollout: 16
  epochs: 2
  epsilon: {end: 0.01, steps: 200_000}
  normalize_observations: false
net:
  encoder: {conv: [{channels: 16, kernel: 3}], hidden: []}
  hidden: [128]
stop: {steps: 2_000_000}
