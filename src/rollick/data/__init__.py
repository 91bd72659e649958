"""Rollout segments, the encoding of spaces as arrays, buffers, datasets and the maths of returns."""
