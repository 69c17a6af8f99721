"""What NeuroIV's four video networks share."""

from baselines.video.classifier import VideoClassifier
from baselines.video.size import Size

__all__ = ["Size", "VideoClassifier"]
