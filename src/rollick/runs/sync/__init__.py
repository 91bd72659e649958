"""Keeps a copy of a run or a sweep in storage while it trains."""
