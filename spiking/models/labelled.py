"""The training and validation clips that a model learns from."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spiking.analysis.profile import DataProfile
from spiking.data.inner_folds import inner_folds
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.arguments import paired, with_labels
from spiking.utils.epochs import Callback


class LabelledClips(NamedTuple):
    """Preprocessed clips, as `Classifier.learn` gets them.

    Attributes
    ----------
    clips : sequence of clips
    targets : ndarray of shape (clip,)
        Indices into `classes_`.
    groups : ndarray of shape (clip,) or None
        Clips of one group share a subject or a recording, and belong on one side of any split.
    profile : DataProfile
        Statistics of the training clips.
    callbacks : sequence of callables
        Those that `fit` was given, for a model that trains in epochs.
    """

    clips: Sequence[Clip]
    targets: np.ndarray
    groups: np.ndarray | None
    profile: DataProfile
    callbacks: Sequence[Callback] = ()


def with_validation(
    given: Iterable[Clip], labels: ArrayLike, groups: Any
) -> tuple[list[Clip], np.ndarray, Any, tuple[list[Clip], np.ndarray]]:
    """The arguments of `fit`, with a part of the training clips as validation clips."""
    clips, labels = with_labels(given, labels)
    groups = None if groups is None else paired(clips, groups)[1]
    kept, held, _ = inner_folds(clips, labels, groups, seed=0)[0]
    validation = [clips[at] for at in held], labels[held]
    kept_groups = None if groups is None else groups[kept]
    return [clips[at] for at in kept], labels[kept], kept_groups, validation


def validation_set(
    clips: Iterable[Clip], labels: ArrayLike, classes: np.ndarray, training: LabelledClips
) -> LabelledClips:
    """These clips, preprocessed as the training clips were."""
    clips, labels = with_labels(clips, labels)
    if unseen := np.setdiff1d(labels, classes).tolist():
        raise SpikingError(f"The validation classes {unseen} have no training clips.")
    prepared = list(map(training.profile.preprocessing, clips))
    return LabelledClips(prepared, classes.searchsorted(labels), None, training.profile)
