params:
  algo: {name: a2c_discrete}
  model: {name: discrete_a2c}
  network: {name: actor_critic, separate: True, space: {discrete: }, mlp: {units: [32, 32], activation: relu}}
  config:
    env_name: CartPole-v1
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
