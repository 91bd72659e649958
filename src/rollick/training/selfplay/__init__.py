"""Self-play. `league.py` keeps the champion and the pool, and `gate.py` tests each candidate."""
