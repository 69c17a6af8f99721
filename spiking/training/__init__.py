"""The one training loop, for spiking networks and CNNs alike."""

from typing import TYPE_CHECKING

from spiking.training.augment import Augmentation
from spiking.training.recipe import Recipe
from spiking.utils.lazy import lazy_names

if TYPE_CHECKING:
    from spiking.training.loop import train

__all__ = ["Augmentation", "Recipe", "train"]

# A model's class is imported to predict too, which needs no torch.
__getattr__ = lazy_names(globals(), {"loop": "train"})
