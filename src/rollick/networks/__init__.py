"""Networks, described once and built for Rollick's kernels or for PyTorch."""
