"""Runs in storage that fsspec reaches: mirroring one there, and opening one from there."""
