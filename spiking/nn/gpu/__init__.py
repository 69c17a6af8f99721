"""Triton kernels that fuse batch norm, neurons and pooling. Convolutions stay with cuDNN."""
