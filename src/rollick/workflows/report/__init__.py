"""The parts of `rollick report`. Runs are read as plain data here, so no code that they name is imported."""
