"""The trainer loop, the whole-run config, presets and callbacks."""
