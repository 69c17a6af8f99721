"""Classifiers of clips: their base class, the spiking models, and the model file."""

from spiking.models.base import Classifier, Costs
from spiking.models.labelled import LabelledClips
from spiking.models.registry import load, model, model_names

__all__ = ["Classifier", "Costs", "LabelledClips", "load", "model", "model_names"]
