"""The parts of a sweep: its space, searches and schedulers, the work of a trial, and its result."""
