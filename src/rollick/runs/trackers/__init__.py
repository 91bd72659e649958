"""Copies a run's config, metrics and status to TensorBoard, MLflow, Sacred and Weights & Biases."""
