"""Running a fitted model on an endless stream of events."""

from spiking.streaming.detection import Segment
from spiking.streaming.state import SlidingWindow, StreamState
from spiking.streaming.stream import Prediction, Stream

__all__ = ["Prediction", "Segment", "SlidingWindow", "Stream", "StreamState"]
