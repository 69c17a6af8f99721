"""A neuron's step as data, from which the CPU and GPU kernels and their gradients are made."""
