"""A simulated event camera, and the rig that films pictures with it."""

from spiking.simulate.pixel import DVS
from spiking.simulate.rig import Rig
from spiking.simulate.screen import light

__all__ = ["DVS", "Rig", "light"]
