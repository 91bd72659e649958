"""The trainer and what it is made of. Start at `trainer.py`, and go on to `policy_trainer.py`."""
