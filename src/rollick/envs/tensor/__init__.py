"""Simulators that step all their envs at once, as tensors on one device."""
