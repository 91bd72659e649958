"""The public verbs: train, resume, evaluate, load and check."""
