"""The experiments of the NeuroIV paper (Chen et al. 2022)."""

from spiking.papers.neuroiv.protocol import MODELS, reproduce
from spiking.papers.neuroiv.published import TASKS

__all__ = ["MODELS", "TASKS", "reproduce"]
