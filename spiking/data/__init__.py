"""Recordings, data sets and their splits."""

from spiking.data.cache import cached
from spiking.data.checking import check
from spiking.data.datasets import Dataset
from spiking.data.opening import dataset, is_dataset
from spiking.data.pictures import MODALITIES
from spiking.data.recording import Recording

__all__ = ["MODALITIES", "Dataset", "Recording", "cached", "check", "dataset", "is_dataset"]
