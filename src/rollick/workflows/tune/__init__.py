"""The parts of a sweep: its space, searches and schedulers, a trial's stages, and its result."""
