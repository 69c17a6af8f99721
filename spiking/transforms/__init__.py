"""Event filters."""

from spiking.transforms.filters import Filtered, Filtering, Filters
from spiking.transforms.hot_pixels import find_hot_pixels

__all__ = ["Filtered", "Filtering", "Filters", "find_hot_pixels"]
