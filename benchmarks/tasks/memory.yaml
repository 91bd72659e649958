env: {id: popgym-RepeatPreviousEasy-v0, count: 32}
algo: {lr: 1e-3, rollout: 64, epochs: 4, gamma: 0.8, gae_lambda: 0.8}
net: {recurrent: lstm, recurrent_size: 64, hidden: [64], shared: true}
stop: {steps: 200_000}
