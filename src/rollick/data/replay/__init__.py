"""The replay buffer. `ring.py` has its layout, and `inserting.py` and `drawing.py` the kernels that add and sample."""
