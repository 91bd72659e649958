"""Runs a sweep's trials, in processes or on Ray."""
