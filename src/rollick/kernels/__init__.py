"""SIMD matmul, activations, Adam, random streams and the thread team."""
