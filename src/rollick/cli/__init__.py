"""One file per command: each parses, calls a workflow and prints."""
