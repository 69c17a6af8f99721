"""Encoders that turn events into frames or spikes."""

from spiking.encoders.frames import ENCODERS, Encoder, encode
from spiking.encoders.lif import LIFState, lif_spikes
from spiking.encoders.windows import evenly_chosen, sliding

__all__ = ["ENCODERS", "Encoder", "LIFState", "encode", "evenly_chosen", "lif_spikes", "sliding"]
