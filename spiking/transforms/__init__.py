"""Event filters."""

from spiking.transforms.filters import Filtering, Filters
from spiking.transforms.hot_pixels import find_hot_pixels

__all__ = ["Filtering", "Filters", "find_hot_pixels"]
