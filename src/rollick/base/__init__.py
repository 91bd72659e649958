"""Errors, the config machinery, schedules, registries and import by name."""
