"""The replay buffer. `ring.py` has its layout, and `inserting.py` and `sampling.py` the kernels that add and sample."""
