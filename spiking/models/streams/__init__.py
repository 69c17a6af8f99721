"""Running a fitted model on an endless stream of events."""

from spiking.models.streams.follower import Follower, SlidingWindow
from spiking.models.streams.stream import Prediction, Stream

__all__ = ["Follower", "Prediction", "SlidingWindow", "Stream"]
