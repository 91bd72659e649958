"""The parts of `check`: random play, the faults that it shows, and the speed of each part of training."""
