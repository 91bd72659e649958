"""The old path, until its callers have moved."""

from rollick.runs.fetch import reopen as reopen
