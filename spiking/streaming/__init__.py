"""Running a fitted model on an endless stream of events."""

from spiking.streaming.state import SlidingWindow, StreamState
from spiking.streaming.stream import Prediction, Stream

__all__ = ["Prediction", "SlidingWindow", "Stream", "StreamState"]
