env: rooms.py:Rooms
algo: {lr: 1e-3, epochs: 4, entropy_coef: 0.01, rnd: true}
stop: {steps: 600_000}
