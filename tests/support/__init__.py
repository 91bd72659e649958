"""Envs and helpers that tests share."""
