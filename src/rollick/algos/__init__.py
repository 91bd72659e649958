"""Learning algorithms: a file each, and what they share."""
