"""`import_model`: makes a run from a model that Stable-Baselines3 saved."""
