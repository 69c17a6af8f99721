"""Keeping the papers' own models to the papers' methods."""

from spiking.models import Classifier
from spiking.models.sfnn import SFNN


def without_planning(model: Classifier) -> None:
    """Have `model` see the whole sensor and the whole clip, with no pixel removed."""
    model.set_params(hot_pixels=False, trim=False, region="sensor")
    if isinstance(model, SFNN):
        model.set_params(shift=0.0, zoom=0.0)
