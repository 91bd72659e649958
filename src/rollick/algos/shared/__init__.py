"""The old places of some names, until their last users have moved."""
