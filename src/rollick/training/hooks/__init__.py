"""What self-play, remote learning and recovery from failures add to the training loop."""
