"""Experience replay. `ring.py` has the layout, `inserting.py` and `drawing.py` the kernels, `buffer.py` the Buffer."""
