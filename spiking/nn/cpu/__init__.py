"""Fused, event-driven Numba kernels that take one sample at a time through a chain of stages."""
