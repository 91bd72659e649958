"""Networks, action distributions, normalisers and the Policy role."""
