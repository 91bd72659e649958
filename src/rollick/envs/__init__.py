"""The batched Env contract, adapters for Gymnasium, and compiled envs."""
