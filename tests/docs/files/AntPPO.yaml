params:
  algo: {name: a2c_continuous}
  model: {name: continuous_a2c_logstd}
  network: {name: actor_critic, separate: True, space: {continuous: {fixed_sigma: True}}, mlp: {units: [32, 32], activation: relu}}
  config:
    env_name: rlgpu
    num_actors: 16
    horizon_length: 32
    minibatch_size: 64
    mini_epochs: 4
    max_epochs: 100
    learning_rate: 2e-4
    gamma: 0.99
    tau: 0.9
    e_clip: 0.2
    critic_coef: 1
    entropy_coef: 0.01
    clip_value: True
    normalize_advantage: True
    normalize_input: False
