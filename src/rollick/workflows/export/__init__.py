"""The parts of `export`: the file's inputs and outputs, its graph, and the check against the live policy."""
