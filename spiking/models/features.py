"""Models in two parts: an extractor that turns each clip into features, and a rule that learns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.events import Clip, Events, Sensor, common_sensor
from spiking.models.base import Classifier, Labelled
from spiking.models.clips import SizedClip
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

Features = dict[str, np.ndarray]
State = TypeVar("State")

_SURVEYED_CLIPS = 10_000
_CLIPS_PER_BATCH = 256
MAX_FEATURE_BYTES = 16 * 2**30
MAX_WEIGHTS = 2**29


@dataclass(frozen=True)
class Extractor(ABC, Generic[State]):
    """Turns a clip into named arrays, chunk by chunk, with the same result however it is cut.

    Its fields are numbers, and extractors with equal fields give equal features.
    """

    may_be_zero: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not (0 < value < np.inf or (value == 0 and name in self.may_be_zero)):
                raise SpikingError(
                    f"{name} of {type(self).__name__} must be positive, not {value}."
                )

    @abstractmethod
    def start(self) -> State:
        """The state before any event."""

    @abstractmethod
    def push(self, events: Events, state: State) -> State:
        """The state after the next chunk. The one that was passed in is used up."""

    @abstractmethod
    def finish(self, state: State) -> Features:
        """The features of all that was pushed. The state is used up."""

    def __call__(self, clip: Clip) -> Features:
        known = _known_features(clip)
        if self not in known:
            state = self.start()
            for chunk in clip.chunks():
                state = self.push(chunk, state)
            known[self] = self.finish(state)
        return known[self]

    def each(self, clips: Sequence[Clip]) -> Iterator[Features]:
        """The features of each clip, on all cores."""
        all_known = all(self in _known_features(clip) for clip in clips)
        return map(self, clips) if all_known else parallel_map(self, clips)


@dataclass(frozen=True, eq=False)
class Remembered:
    """A clip that keeps its features, so that the folds of a cross-validation share that work."""

    clip: Clip
    features: dict[Extractor[Any], Features] = field(default_factory=dict)

    @property
    def sensor(self) -> Sensor:
        return self.clip.sensor

    def events(self) -> Events:
        return self.clip.events()

    def chunks(self) -> Iterator[Events]:
        return self.clip.chunks()

    def __str__(self) -> str:
        return str(self.clip)


def _known_features(clip: Clip) -> dict[Extractor[Any], Features]:
    original = clip.original if isinstance(clip, SizedClip) else clip
    return original.features if isinstance(original, Remembered) else {}


@dataclass(frozen=True)
class Extent(Extractor[np.ndarray]):
    """A clip's number of events and its duration in microseconds."""

    def start(self) -> np.ndarray:
        return np.zeros(2, np.int64)

    def push(self, events: Events, state: np.ndarray) -> np.ndarray:
        return state + np.array((len(events), events.duration_us))

    def finish(self, state: np.ndarray) -> Features:
        return {"extent": state}


class Survey(NamedTuple):
    """Evenly spaced training clips that hold events, and their median extent."""

    clips: Sequence[Clip]
    sensor: Sensor
    events: float
    duration_us: float


def power_of_two(value: float) -> int:
    """The nearest power of two, at least 1. The folds of one data set then adapt alike."""
    return 2 ** round(np.log2(max(value, 1)))


def pooling_for(sensor: Sensor, side: int) -> int:
    """The pooling that leaves `sensor` with about `side` x `side` pixels."""
    return max(1, round(np.sqrt(sensor.width * sensor.height) / side))


def pooled(side: int, downsample: int) -> int:
    return -(-side // downsample)


def check_fits(events: Events, width: int, height: int) -> None:
    """Kernels index their state by the events' coordinates, with no check of their own."""
    if events.width > width or events.height > height:
        raise SpikingError(f"These events are from a {events.sensor} sensor, not {width}x{height}.")


def check_feature_bytes(held: int, done: int, total: int) -> None:
    """Refuse early, if the bytes `held` for `done` of `total` clips lead past the limit."""
    expected = held * total / max(done, min(total, 10))
    if expected > MAX_FEATURE_BYTES:
        raise SpikingError(
            f"The features of {total:,} clips would take about {expected / 2**30:,.0f} GiB, and "
            f"the limit is {MAX_FEATURE_BYTES >> 30}. Raise downsample, or use fewer clips."
        )


def feature_bytes(features: Features) -> int:
    return sum(array.nbytes for array in features.values())


def random_weights(
    random: np.random.Generator, shape: tuple[int, ...], deviation: float
) -> np.ndarray:
    if (count := int(np.prod(shape))) > MAX_WEIGHTS:
        raise SpikingError(
            f"This model would have {count:,} weights, and the limit is {MAX_WEIGHTS:,}. "
            "Raise downsample."
        )
    weights = random.standard_normal(shape, np.float32)
    weights *= deviation
    return weights


Kind = TypeVar("Kind", bound=Extractor[Any])


class FeatureClassifier(Classifier, Generic[Kind]):
    """A model whose `extractor_` is set from a survey of the training clips, without labels."""

    extractor_type: ClassVar[type[Extractor[Any]]]
    extractor_: Kind

    def extractor_for(self, clips: Sequence[Clip]) -> Kind:
        """The extractor that `fit` on `clips` would use."""
        sensor = common_sensor(clips)
        sample = clips[:: -(-len(clips) // _SURVEYED_CLIPS)]
        extents = np.array([features["extent"] for features in Extent().each(sample)])
        filled = np.flatnonzero(extents[:, 0]).tolist()
        if not filled:
            raise SpikingError("The training clips hold no events. Check the recordings.")
        events, duration_us = np.median(extents[filled], axis=0).tolist()
        return self._adapt(Survey([sample[index] for index in filled], sensor, events, duration_us))

    def notes(self) -> list[str]:
        side = getattr(self.extractor_, "downsample", 1)
        return [f"It pools {side}x{side} pixels into one."] if side > 1 else []

    @abstractmethod
    def _adapt(self, survey: Survey) -> Kind: ...

    @abstractmethod
    def _learn(self, features: list[Features], training: Labelled) -> Iterable[dict[str, float]]:
        """Fit the rule. A rule with epochs yields each one's row of the history, ready to judge."""

    @abstractmethod
    def _judge(self, features: list[Features]) -> np.ndarray:
        """`(clip, class)` evidence."""

    @abstractmethod
    def _arrays(self) -> dict[str, np.ndarray]:
        """All that `_learn` found."""

    @abstractmethod
    def _adopt(self, arrays: dict[str, np.ndarray]) -> None:
        """The inverse of `_arrays`."""

    def _fit(self, training: Labelled, validation: Labelled | None) -> None:
        self.extractor_ = self.extractor_for(training.clips)
        watched = None
        for row in self._learn(self._extract(training.clips), training):
            if validation is not None:
                watched = watched or self._extract(validation.clips)
                labels = self._labels_from(self._judge(watched))
                right = labels == self.classes_[validation.targets]
                row["validation_accuracy"] = float(right.mean())
            self.history_.append({"epoch": len(self.history_) + 1} | row)

    def _extract(self, clips: Sequence[Clip]) -> list[Features]:
        features, held = [], 0
        for found in track(self.extractor_.each(clips), "Features", len(clips)):
            features.append(found)
            held += feature_bytes(found)
            check_feature_bytes(held, len(features), len(clips))
        return features

    def _batches(self, clips: Sequence[Clip]) -> Iterator[list[Features]]:
        for start in range(0, len(clips), _CLIPS_PER_BATCH):
            yield list(self.extractor_.each(clips[start : start + _CLIPS_PER_BATCH]))

    def _evidence(self, clips: Sequence[SizedClip]) -> np.ndarray:
        return np.concatenate([self._judge(batch) for batch in self._batches(clips)])

    def _state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return self._arrays(), {"extractor": asdict(self.extractor_)}

    def _restore(self, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> None:
        self.extractor_ = self.extractor_type(**facts["extractor"])  # type: ignore[assignment]
        self._adopt(arrays)


class VotingClassifier(FeatureClassifier[Kind]):
    """A model that classifies parts of a clip, such as slices, and adds up their evidence."""

    def score_parts(self, clips: Iterable[Clip], labels: ArrayLike) -> float:
        """The accuracy per part instead of per clip, which is how some papers score."""
        ready, truth = self._ready(clips), np.asarray(labels)
        if truth.shape != (len(ready),):
            raise SpikingError(f"{len(ready)} clips need as many labels, not shape {truth.shape}.")
        right: list[np.ndarray] = []
        for number, batch in enumerate(self._batches(ready)):
            evidence, owners = self._judge_parts(batch)
            right.append(self._labels_from(evidence) == truth[number * _CLIPS_PER_BATCH + owners])
        parts = sum(map(len, right))
        return sum(map(np.count_nonzero, right)) / parts if parts else 0.0

    @abstractmethod
    def _judge_parts(self, features: list[Features]) -> tuple[np.ndarray, np.ndarray]:
        """`(part, class)` evidence, and the index of each part's clip."""

    def _judge(self, features: list[Features]) -> np.ndarray:
        evidence, owners = self._judge_parts(features)
        totals = np.zeros((len(features), len(self.classes_)))
        np.add.at(totals, owners, evidence)
        return totals
