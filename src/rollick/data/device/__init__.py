"""Rollouts and replay as tensors, for a learner on the device of a tensor env."""
