"""What every model has in common: a scikit-learn classifier over clips."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from spiking.errors import SpikingError
from spiking.events import Clip, Events, Sensor, common_sensor
from spiking.io import as_clip
from spiking.models.clips import FilteredClip, RetimedClip, SizedClip
from spiking.models.file import Stored, write_model
from spiking.models.filtering import TakesFilters
from spiking.models.parameters import check_parameters
from spiking.models.streams import Follower, SlidingWindow, Stream
from spiking.models.streams.follower import step_for
from spiking.models.streams.habits import Habits
from spiking.transforms import Filters
from spiking.transforms.mapping import Fit
from spiking.utils.files import PathLike

# The arrays that the base class adds to a model's own in its file.
_HABITS, _HOT_PIXELS = "input:habits", "input:hot_pixels"


@dataclass(frozen=True)
class Costs:
    """A model's size and its mean work per clip. None stands for what it cannot count.

    Operations are effective ones: products whose input and weight are both non-zero.
    `spike_sparsity` is the share of neuron steps without a spike.
    """

    parameters: int
    accumulates: float | None = None
    multiply_accumulates: float | None = None
    spike_sparsity: float | None = None
    firing_rates: dict[str, float] = field(default_factory=dict)


class Labelled(NamedTuple):
    """Clips with the index of each one's class and, where clips share a source, its group."""

    clips: Sequence[Clip]
    targets: np.ndarray
    groups: np.ndarray | None = None


class Classifier(ClassifierMixin, TakesFilters, ABC):
    """A model that takes a sequence of Recordings or Events.

    A subclass stores its annotated, JSON-like `__init__` parameters unchanged, one of them `seed`
    if it draws random numbers, and implements the abstract methods. After `fit`, `classes_` holds
    the class names, `sensor_` the size, and `history_` a row per epoch, if there are epochs, with
    `epoch`, `loss`, `accuracy` and, given validation clips, `validation_accuracy`.

    Every model also has the parameters of `TakesFilters`. A subclass sees only filtered clips, and
    `sensor_` is their size. `input_sensor_` is the size before the filters.
    """

    is_spiking: ClassVar[bool] = False
    # How a model was trained whose file is older than a parameter, where that is not the default.
    _before_parameters: ClassVar[dict[str, Any]] = {}

    classes_: np.ndarray
    sensor_: Sensor
    history_: list[dict[str, float]]
    filters_: Filters | None = None
    habits_ = Habits()

    def fit(
        self,
        clips: Iterable[Clip],
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        validation: tuple[Iterable[Clip], ArrayLike] | None = None,
    ) -> Self:
        """Train from scratch.

        Clips of one of the `groups` stay together if the model sets some aside. `validation` is
        `(clips, labels)` that it may watch and select on; never pass test data.
        """
        check_parameters(self)
        clips, labels = _with_labels(clips, labels)
        if groups is not None:
            groups = _paired(clips, groups)[1]
        classes, targets = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise SpikingError(f"Training needs two classes or more, not {classes.tolist()}.")
        self._fitted = False
        self.classes_, self.history_ = classes, []
        self._take_input(common_sensor(clips), self._filters_for(clips))
        watched = None if validation is None else self._labelled(*validation)
        unfiltered = [SizedClip(clip, self.input_sensor_) for clip in clips]
        self.habits_ = Habits.of(unfiltered, targets, self.filters_ or Filters())
        self._fit(Labelled(self._sized(clips), targets, groups), watched)
        self._fitted = True
        return self

    def predict_proba(self, clips: Iterable[Clip]) -> np.ndarray:
        """`(clip, class)` probabilities. They are all equal where the model has no answer."""
        evidence = self._evidence_for(clips)
        evidence[~evidence.any(axis=1)] = 1
        return evidence / evidence.sum(axis=1, keepdims=True)

    def predict(self, clips: Iterable[Clip]) -> np.ndarray:
        """A label per clip: `no_label_` where the model has no answer, as when nothing fires."""
        return self._labels_from(self._evidence_for(clips))

    def classify(self, clips: Iterable[Clip]) -> tuple[np.ndarray, np.ndarray]:
        """Each clip's label and its probability, in one pass. No label has probability 0."""
        evidence = self._evidence_for(clips)
        totals = evidence.sum(axis=1)
        return self._labels_from(evidence), evidence.max(axis=1) / np.where(totals, totals, 1)

    def stream(self, *, fit: Fit | None = None, spikes: bool = False) -> Stream:
        """A stream at rest: `push` it packets of events, and it gives timed predictions.

        `fit` says how to map a sensor of another size, which is otherwise refused: "scale",
        "stretch" or "crop". With `spikes`, predictions say which neurons fired.
        """
        check_is_fitted(self)
        if not getattr(self, "takes_events", True):
            raise SpikingError(
                f"This {type(self).__name__} model needs pictures, and a stream has only events. "
                "Train one on events alone."
            )
        follower = self._follower()
        if self.remove_refresh:  # which needs a whole window, so that no state can be carried
            follower = SlidingWindow(self._judge_filtered, follower.step_us, follower.reach)
        return Stream(self, follower, self._judge_filtered, fit, spikes)

    @property
    def input_sensor_(self) -> Sensor:
        return self._unfiltered_sensor if self.filters_ else self.sensor_

    @property
    def no_label_(self) -> Any:
        """What stands for no answer: an empty string, or a negative number for numeric classes."""
        return "" if self.classes_.dtype.kind == "U" else min(int(self.classes_.min()), 0) - 1

    def costs(self, clips: Iterable[Clip]) -> Costs:
        """The model's size, and its mean work on `clips`."""
        if not (ready := self._ready(clips)):
            raise SpikingError("Costs are means over clips, so give at least one.")
        return self._costs(ready)

    def spikes(self, clip: Clip) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each spiking layer's spikes on `clip`: microseconds since its start, and neurons."""
        return self._spikes(self._ready([clip])[0])

    def notes(self) -> list[str]:
        """What a reader of the fitted model's scores should know, for the report."""
        return []

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, from which `spiking.load` restores the whole model."""
        check_is_fitted(self)
        arrays, facts = self._state()
        arrays = arrays | {_HABITS: np.array(self.habits_)}
        if self.filters_ and self.hot_pixels is True:
            arrays[_HOT_PIXELS] = np.array(self.filters_.hot_pixels, np.int32)
        stored = Stored(
            model_class=f"{type(self).__module__}:{type(self).__qualname__}",
            parameters=self.get_params(deep=False),
            classes=self.classes_.tolist(),
            sensor=self.input_sensor_,
            history=self.history_,
            facts=facts,
            arrays=arrays,
        )
        write_model(path, stored)

    @classmethod
    def restore(cls, stored: Stored, **supplied: Any) -> Self:
        """The fitted model that a file holds."""
        restored = cls(**cls._before_parameters | stored.parameters | supplied)
        restored.classes_ = np.array(stored.classes)
        arrays = dict(stored.arrays)
        filters = restored._filters_with(arrays.pop(_HOT_PIXELS, ()))
        restored._take_input(Sensor(*stored.sensor), filters)
        restored.habits_ = Habits(*map(int, arrays.pop(_HABITS, ())))
        restored.history_ = stored.history
        restored._restore(arrays, stored.facts)
        restored._fitted = True
        return restored

    @abstractmethod
    def _fit(self, training: Labelled, validation: Labelled | None) -> None:
        """Learn from clips that all have `sensor_`, fixing whatever adapts to the data."""

    @abstractmethod
    def _evidence(self, clips: Sequence[SizedClip]) -> np.ndarray:
        """`(clip, class)` weights, none negative. A row of zeros is no answer."""

    @abstractmethod
    def _costs(self, clips: Sequence[SizedClip]) -> Costs: ...

    @abstractmethod
    def _state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """All that `_fit` learned, as plain arrays and JSON values."""

    @abstractmethod
    def _restore(self, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> None:
        """The inverse of `_state`."""

    def _spikes(self, clip: SizedClip) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {}

    def _follower(self) -> Follower:
        """A model that can carry its state along a stream overrides this."""
        return SlidingWindow(self._judge_filtered, step_for(self.habits_.clip_us))

    def _judge_filtered(self, events: Events) -> np.ndarray:
        return self._evidence(self._retimed([SizedClip(events, self.sensor_)]))[0]

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fitted", False)

    def _take_input(self, sensor: Sensor, filters: Filters | None) -> None:
        self._unfiltered_sensor, self.filters_ = sensor, filters
        self.sensor_ = filters.sensor_after(sensor) if filters else sensor

    def _sized(self, clips: Iterable[Clip]) -> list[SizedClip]:
        sized = [SizedClip(clip, self.input_sensor_) for clip in _clip_list(clips)]
        if self.filters_:
            sized = [FilteredClip(clip, self.sensor_, self.filters_) for clip in sized]
        return self._retimed(sized)

    def _retimed(self, clips: list[SizedClip]) -> list[SizedClip]:
        return [RetimedClip(clip, self.sensor_) for clip in clips] if self.remove_refresh else clips

    def _ready(self, clips: Iterable[Clip]) -> list[SizedClip]:
        check_is_fitted(self)
        return self._sized(clips)

    def _labelled(self, clips: Iterable[Clip], labels: ArrayLike) -> Labelled:
        clips, labels = _with_labels(clips, labels)
        if unseen := np.setdiff1d(labels, self.classes_).tolist():
            raise SpikingError(f"The validation classes {unseen} have no training clips.")
        return Labelled(self._sized(clips), self.classes_.searchsorted(labels))

    def _evidence_for(self, clips: Iterable[Clip]) -> np.ndarray:
        ready = self._ready(clips)
        return np.array(
            self._evidence(ready) if ready else np.zeros((0, len(self.classes_))), float
        )

    def _labels_from(self, evidence: np.ndarray) -> np.ndarray:
        labels = self.classes_[evidence.argmax(axis=-1)]
        answered = evidence.any(axis=-1)
        return labels if answered.all() else np.where(answered, labels, np.array(self.no_label_))


def _clip_list(clips: Iterable[Clip]) -> list[Clip]:
    if not isinstance(clips, Iterable):
        raise SpikingError("A model takes a list of Recordings or Events. For one, pass [clip].")
    return [as_clip(clip) for clip in clips]


def _paired(clips: Iterable[Clip], values: ArrayLike) -> tuple[list[Clip], np.ndarray]:
    listed, column = _clip_list(clips), np.asarray(values)
    if column.shape != (len(listed),):
        raise SpikingError(
            f"{len(listed)} clips need as many labels and groups, not shape {column.shape}."
        )
    return listed, np.array(column.tolist()) if column.dtype.kind in "OT" else column


def _with_labels(clips: Iterable[Clip], labels: ArrayLike) -> tuple[list[Clip], np.ndarray]:
    listed, column = _paired(clips, labels)
    given = np.asarray(labels, object)  # among text, a NaN would become the class "nan"
    if column.dtype.kind not in "biufU" or (given != given).any() or (given == "").any():
        raise SpikingError(
            "Every label must be text or a number. Leave out the clips whose label is empty, None "
            "or NaN, and decode any bytes."
        )
    return listed, column
