"""Reads and writes recorded transitions."""
