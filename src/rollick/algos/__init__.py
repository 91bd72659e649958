"""Learning algorithms: one package each, and what they share."""
