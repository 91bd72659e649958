"""The old path, until its callers have moved."""

from rollick.runs.sync.mirror import Mirror as Mirror
