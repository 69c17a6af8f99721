"""The one training loop, for spiking networks and CNNs alike."""

from spiking.training.augment import Augmentation
from spiking.training.loop import Recipe, train

__all__ = ["Augmentation", "Recipe", "train"]
