# Simba as its preset has it. The network is spelled out, since the variants in ablations.py have no preset.
env: {id: Walker2d-v4, count: 1}
algo: {name: simba}
net: {hidden: [128], critic_hidden: [256], residual_blocks: 1, layer_norm: true, activation: relu}
stop: {steps: 50_000}
