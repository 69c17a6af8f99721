"""Folds within the training clips, for choices that must not see the test clips."""

from collections.abc import Sequence

import numpy as np

from spiking.data.splits import Fold, factorize, partitions
from spiking.errors import SpikingError
from spiking.events import Clip

_PARTS = 5


def inner_folds(
    clips: Sequence[Clip], labels: np.ndarray, groups: np.ndarray | None, seed: int
) -> list[Fold]:
    """Up to five folds, each of which holds out a fifth of the groups and trains on every class."""
    if groups is None:
        groups = np.array([str(getattr(clip, "source", at)) for at, clip in enumerate(clips)])
    numbers, classes = factorize(groups), len(set(labels.tolist()))
    for folds in partitions(numbers, labels, min(_PARTS, numbers.max() + 1), seed):
        if whole := [one for one in folds if len(set(labels[one.train].tolist())) == classes]:
            return whole
    raise SpikingError(
        "No training clips can be held out for validation, since each subject or recording is "
        "the only one of a class. Record more, or give the data a validation part."
    )
