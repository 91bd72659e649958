"""The public verbs: train, resume, evaluate and load."""
