"""The spiking forward neural network of Zhao et al. (2015), and each of its stages."""

from spiking.models.sfnn.c1 import compete
from spiking.models.sfnn.coding import AddressTable, Patterns, address_table, first_spike_times
from spiking.models.sfnn.detector import MotionDetector
from spiking.models.sfnn.gabor import gabor, gabor_bank
from spiking.models.sfnn.model import SFNN
from spiking.models.sfnn.psp import psp
from spiking.models.sfnn.s1 import S1
from spiking.models.sfnn.slicer import Slice, Slicer
from spiking.models.sfnn.tempotron import Tempotrons

# A model file names its class by this public path, which is also the entry point's.
SFNN.__module__ = __name__

__all__ = [
    "S1",
    "SFNN",
    "AddressTable",
    "MotionDetector",
    "Patterns",
    "Slice",
    "Slicer",
    "Tempotrons",
    "address_table",
    "compete",
    "first_spike_times",
    "gabor",
    "gabor_bank",
    "psp",
]
