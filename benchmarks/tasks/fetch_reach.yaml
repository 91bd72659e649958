# Needs: pip install gymnasium-robotics "mujoco==3.3.*"
env: FetchReach-v4
algo: {name: sac, lr: 1e-3, gamma: 0.95, normalize_observations: true, replay: {hindsight: true}}
net: {hidden: [64, 64]}
stop: {steps: 20_000}
