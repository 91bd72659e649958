"""Adapters that step other libraries' envs as an `Env`."""
