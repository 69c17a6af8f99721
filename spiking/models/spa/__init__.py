"""The SPA model and its two layers."""

from spiking.models.spa.decision import DecisionLayer
from spiking.models.spa.gabor_spikes import GaborSpikes
from spiking.models.spa.model import SPA

# A model file names its class by this public path, which is also the entry point's.
SPA.__module__ = __name__

__all__ = ["SPA", "DecisionLayer", "GaborSpikes"]
