"""`check`: a rollout with random actions, the problems that it reveals, and the speed of each part of training."""
