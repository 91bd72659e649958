env: {id: "mpe2.simple_spread_v4:parallel_env", count: 16}
algo:
  lr: {schedule: linear, start: 2e-3, end: 1e-4}
  gamma: 0.9
  rollout: 104
  minibatch: 512
  entropy_coef: 0.01
stop: {steps: 400_000}
