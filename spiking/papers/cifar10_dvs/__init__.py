"""The benchmark of the CIFAR10-DVS paper (Li et al. 2017)."""

from spiking.papers.cifar10_dvs.protocol import MODELS, reproduce

__all__ = ["MODELS", "reproduce"]
