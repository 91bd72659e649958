"""Pieces of losses that are not tied to one algorithm."""
