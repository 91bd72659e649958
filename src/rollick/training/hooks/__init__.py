"""What self-play and remote learning add to the training loop. Every run also has a `Recovery`, one folder up."""
