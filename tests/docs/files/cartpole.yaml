env: CartPole-v1
