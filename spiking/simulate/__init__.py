"""A simulated event camera, and a rig that moves pictures in front of it."""

from spiking.simulate.folder import film_folder
from spiking.simulate.pixel import DVS
from spiking.simulate.rig import Rig
from spiking.simulate.screen import light
from spiking.simulate.video import film_video

__all__ = ["DVS", "Rig", "film_folder", "film_video", "light"]
