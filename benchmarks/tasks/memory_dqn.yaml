env: popgym-RepeatPreviousEasy-v0
algo: {name: dqn, lr: 2e-3, gamma: 0.5, n_step: 1, minibatch: 256, updates_per_step: 0.1}
net: {recurrent: lstm, recurrent_size: 64, hidden: [64]}
stop: {steps: 30_000}
