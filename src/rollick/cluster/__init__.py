"""Starts and joins Ray clusters: `session` for a run, and `launch` for a job of several nodes."""
