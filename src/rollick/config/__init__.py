"""The whole run's config: reading, merging and presets. Each section is defined beside the code that it configures."""
