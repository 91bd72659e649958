"""Where collectors run."""
