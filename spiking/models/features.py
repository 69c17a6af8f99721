"""Models in two parts: an extractor that turns each clip into features, and a rule that learns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from spiking.analysis.profile import DataProfile
from spiking.data import cached
from spiking.errors import SpikingError
from spiking.events import Clip, Events, Sensor
from spiking.models.base import Classifier, History
from spiking.models.file import State
from spiking.models.labelled import LabelledClips
from spiking.models.validation import validation_totals
from spiking.utils.epochs import Row, followed
from spiking.utils.parallel import parallel_map

Features = dict[str, np.ndarray]
ExtractorState = TypeVar("ExtractorState")

_CLIPS_PER_BATCH = 256
_CLIPS_FOR_SIZE_ESTIMATE = 8
MAX_FEATURE_BYTES = 16 * 2**30
MAX_WEIGHTS = 2**29
_REASONS = {
    "downsample": "It follows the size of the region.",
    "forgetting": "It follows the event rate.",
    "search_events": "It follows the event rate and the clips' length.",
    "tau_us": "It follows the clips' length.",
    "threshold": "It limits the spikes that a clip makes.",
}


@dataclass(frozen=True)
class Extractor(ABC, Generic[ExtractorState]):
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
    def start(self) -> ExtractorState:
        """The state before any event."""

    @abstractmethod
    def push(self, events: Events, state: ExtractorState) -> ExtractorState:
        """The state after the next chunk. The given state must not be used again."""

    @abstractmethod
    def finish(self, state: ExtractorState) -> Features:
        """The features of all that was pushed. The state must not be used again."""

    def __call__(self, clip: Clip) -> Features:
        state = self.start()
        for chunk in clip.chunks():
            state = self.push(chunk, state)
        return self.finish(state)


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


class FeatureClassifier(Classifier):
    """A model with an `extractor_`, which adapts to the training clips, and a rule that learns.

    Features that are slow to extract are cached, so the folds of a cross-validation share them.
    """

    extractor_type: ClassVar[type[Extractor[Any]]]
    prefers_centre = True

    def make_extractor(self, profile: DataProfile) -> Extractor[Any]:
        """An `extractor_type` for this data, chosen without its labels."""
        raise NotImplementedError

    def learn_features(
        self, features: list[Features], training: LabelledClips
    ) -> Iterable[dict[str, float]]:
        """Fit the rule. One with epochs yields each one's row of the history, ready to predict."""
        raise NotImplementedError

    def classify_features(self, features: list[Features]) -> np.ndarray:
        """`(clip, class)` evidence."""
        raise NotImplementedError

    def get_arrays(self) -> dict[str, np.ndarray]:
        """All that `learn_features` set."""
        raise NotImplementedError

    def set_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        """The inverse of `get_arrays`."""
        raise NotImplementedError

    def make_plan(self, profile: DataProfile) -> None:
        self.extractor_: Any = self.make_extractor(profile)
        for name, value in asdict(self.extractor_).items():
            if name in _REASONS and getattr(self, name, None) is None:
                self.plan_.choose(name, value, _REASONS[name])

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History:
        self._check_size(training.profile.sample(_CLIPS_FOR_SIZE_ESTIMATE), len(training.clips))
        return followed(
            self._epochs(training, validation), self.setting("epochs"), training.callbacks
        )

    def evidence(self, clips: Sequence[Clip]) -> np.ndarray:
        return np.concatenate(list(map(self.classify_features, self.feature_batches(clips))))

    def training_evidence(self, clips: Sequence[Clip]) -> np.ndarray:
        return self.classify_features(self._cached(clips))

    def notes(self) -> list[str]:
        side = getattr(self.extractor_, "downsample", 1)
        return [f"It pools {side}x{side} pixels into one."] if side > 1 else []

    def get_state(self) -> State:
        return State(self.get_arrays(), {"extractor": asdict(self.extractor_)})

    def set_state(self, state: State) -> None:
        self.extractor_ = self.extractor_type(**state.metadata["extractor"])
        self.set_arrays(state.arrays)

    def feature_batches(self, clips: Sequence[Clip]) -> Iterator[list[Features]]:
        """The features of preprocessed clips, a few hundred at a time."""
        for start in range(0, len(clips), _CLIPS_PER_BATCH):
            yield list(parallel_map(self.extractor_, clips[start : start + _CLIPS_PER_BATCH]))

    def _epochs(self, training: LabelledClips, validation: LabelledClips | None) -> Iterator[Row]:
        held_out = None
        for epoch, row in enumerate(self.learn_features(self._cached(training.clips), training), 1):
            if validation is not None:
                held_out = held_out or self._cached(validation.clips)
                hits, _ = validation_totals(self.classify_features(held_out), validation.targets)
                row["validation_accuracy"] = hits / len(held_out)
            yield {"epoch": epoch} | row

    def _cached(self, clips: Sequence[Clip]) -> list[Features]:
        return cached(clips, repr(self.extractor_), self.extractor_)

    def _check_size(self, sample: Sequence[Clip], total: int) -> None:
        features = next(self.feature_batches(sample))
        sizes = [sum(array.nbytes for array in one.values()) for one in features]
        if (expected := np.mean(sizes) * total) > MAX_FEATURE_BYTES:
            raise SpikingError(
                f"The features of {total:,} clips would take about {expected / 2**30:,.0f} GiB, "
                f"and the limit is {MAX_FEATURE_BYTES >> 30}. Raise downsample, or use fewer clips."
            )


def sum_by_clip(evidence: np.ndarray, clip_indices: np.ndarray, clips: int) -> np.ndarray:
    """`(clip, class)` evidence from that of the clips' parts, such as slices or bags."""
    totals = np.zeros((clips, evidence.shape[1]))
    np.add.at(totals, clip_indices, evidence)
    return totals


def score_parts(model: Any, clips: Iterable[Clip], labels: ArrayLike) -> float:
    """The accuracy per slice or bag instead of per clip, which is how some papers score."""
    prepared, truth = model.preprocess(clips), np.asarray(labels)
    if truth.shape != (len(prepared),):
        raise SpikingError(f"{len(prepared)} clips need as many labels, not shape {truth.shape}.")
    hits: list[np.ndarray] = []
    for number, batch in enumerate(model.feature_batches(prepared)):
        evidence, clip_indices = model.classify_parts(batch)
        hits.append(model.labels_from(evidence) == truth[number * _CLIPS_PER_BATCH + clip_indices])
    parts = sum(map(len, hits))
    return sum(map(np.count_nonzero, hits)) / parts if parts else 0.0
