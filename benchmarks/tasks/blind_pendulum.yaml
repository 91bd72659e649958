env: blind_pendulum.py:make
algo:
  name: sac
  lr: {schedule: linear, start: 3e-3, end: 3e-4}
  gamma: 0.98
  tau: 0.02
  n_step: 3
  temperature: 0.3
  updates_per_step: 0.25
net: {recurrent: gru, recurrent_size: 32, hidden: [64, 64], encoder: {hidden: [32]}}
stop: {steps: 50_000}
