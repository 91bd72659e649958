"""Hand-derived gradients of the losses, for Rollick's kernels. Tests hold each to its loss on torch."""
