"""Self-play. `league.py` keeps the champion and the pool, `gate.py` decides, and `arena.py` plays its games."""
