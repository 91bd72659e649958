"""The run folder and the checkpoint format."""
