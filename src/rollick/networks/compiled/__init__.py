"""Networks on Rollick's own kernels."""
