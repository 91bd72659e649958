"""Action distributions, normalisers and the Policy role."""
