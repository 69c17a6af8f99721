"""Fused, event-driven Numba kernels. docs/cpu-kernels.md describes their design."""
