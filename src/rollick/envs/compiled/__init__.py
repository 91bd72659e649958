"""Envs whose dynamics are compiled with Numba."""
