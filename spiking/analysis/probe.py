"""A trial that takes milliseconds: how well do some features tell the classes apart?

The probe is kernel ridge regression, whose held-out predictions have a closed form. Each set of
features predicts alone, and the predictions are stacked, so that a useless set does no harm.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_RIDGE = 0.1
_BANDWIDTHS = 1, 4
# Scores this far apart are as good as a certain answer.
_TEMPERATURE = 0.08
_MIN_GAIN, _STANDARD_ERRORS = 0.04, 2


class Score(NamedTuple):
    """Each clip's held-out probability of its own class."""

    hits: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(self.hits.mean())

    def beats(self, other: "Score") -> bool:
        """Whether this is better by more than the clips' luck explains."""
        gains = self.hits - other.hits
        needed = max(_MIN_GAIN, _STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)))
        return bool(gains.mean() > needed)

    def __str__(self) -> str:
        return f"{self.accuracy:.0%}"


class Probe:
    """Scores features of the same clips. Whole groups are held out if each class has several."""

    def __init__(self, targets: np.ndarray, groups: np.ndarray | None) -> None:
        self.targets = np.unique(targets, return_inverse=True)[1]
        self._truth = np.eye(self.targets.max() + 1)[self.targets]
        self._truth -= self._truth.mean(0)
        classes = range(self.targets.max() + 1)
        # If so, nothing can tell a class's own cues from those of its recording.
        self.has_lone_recordings = groups is not None and any(
            len(set(groups[self.targets == one])) < 2 for one in classes
        )
        if groups is None or self.has_lone_recordings:
            groups = np.arange(len(targets))
        self._same_group = groups[:, None] == groups

    def predictions(self, features: np.ndarray) -> np.ndarray:
        """Held-out `(clip, class)` scores from `(clip, ...)` features."""
        return self._held_out(_kernel(features))

    def unordered(self, frames: np.ndarray) -> np.ndarray:
        """Held-out scores from `(clip, frame, ...)` features, whatever the order of the frames."""
        clips, each = frames.shape[:2]
        kernel = _kernel(frames.reshape(clips * each, -1)).reshape(clips, each, clips, each)
        return self._held_out(kernel.sum((1, 3)) / each)

    def nearest(self, features: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """Held-out scores from the nearest of `(copy, clip, ...)` varied copies of the clips."""
        distances = np.min([_squared_distances(features, copy) for copy in copies], axis=0)
        distances[self._same_group] = np.inf
        return self._truth[distances.argmin(1)]

    def discriminating(self, features: np.ndarray) -> np.ndarray:
        """A few `(clip, feature)` values, each in units of its spread within the classes."""
        members = self._truth > 0
        means = members.T @ features / members.sum(0)[:, None]
        spread = (features - means[self.targets]).std(0)
        return features / (spread + 0.05 * features.std(0) + 1e-9)

    def score(self, predictions: Iterable[np.ndarray]) -> Score:
        from scipy.optimize import nnls
        from scipy.special import softmax

        stacked = np.stack(list(predictions), -1)
        weights, _ = nnls(stacked.reshape(self._truth.size, -1), self._truth.ravel())
        # With many classes the scores are all small, so they are brought to one scale.
        scores = stacked @ weights
        spread = max(np.ptp(scores, axis=1).mean(), 0.25)
        chances = softmax(scores / (spread * _TEMPERATURE), axis=1)
        return Score(chances[np.arange(len(chances)), self.targets])

    def _held_out(self, kernel: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(kernel + _RIDGE * np.eye(len(kernel)))
        return self._truth - np.linalg.solve(inverse * self._same_group, inverse @ self._truth)


def _kernel(features: np.ndarray) -> np.ndarray:
    distances = _squared_distances(features, features)
    distances /= distances.mean() or 1
    return np.sum([np.exp(-bandwidth * distances) for bandwidth in _BANDWIDTHS], axis=0)


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    centre = first.reshape(len(first), -1).mean(0)
    a, b = (one.reshape(len(one), -1) - centre for one in (first, second))
    lengths = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b)
    return np.maximum(lengths - 2 * a @ b.T, 0)
