"""Bag of Events (Peng et al. 2016), with a linear SVM or a random forest."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from numba import njit

from baselines.forest import Forest, grow_forest
from baselines.linear_svm import LinearSVM, train_svm
from spiking.events import Events
from spiking.models.base import Costs, Labelled
from spiking.models.clips import SizedClip
from spiking.models.features import (
    Extractor,
    Features,
    Survey,
    VotingClassifier,
    check_fits,
    pooled,
    pooling_for,
    power_of_two,
)
from spiking.models.parameters import Count, Positive, Range, Seed

_SIDE = 32
_PIXELS_PER_SEGMENT_EVENT = 16
_CLIPS_PER_BAG = 4


@dataclass
class BagState:
    """`bags` holds the counts of each full bag."""

    counts: np.ndarray
    touched: np.ndarray
    last_segment: np.ndarray
    events: int = 0
    bags: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class Bags(Extractor[BagState]):
    """Cuts a clip into segments of `segment_events`, and joins `segments_per_bag` into a bag.

    It gives each bag's `counts` per pixel, whatever the polarity, and how many of the `segments`
    `touched` each pixel. The last segment and bag may be partial.
    """

    width: int
    height: int
    segment_events: int = 300
    segments_per_bag: int = 1
    downsample: int = 1

    @property
    def pixels(self) -> int:
        return pooled(self.width, self.downsample) * pooled(self.height, self.downsample)

    @property
    def bag_events(self) -> int:
        return self.segment_events * self.segments_per_bag

    def start(self) -> BagState:
        counts, touched = np.zeros((2, self.pixels), np.int32)
        return BagState(counts, touched, np.full(self.pixels, -1))

    def push(self, events: Events, state: BagState) -> BagState:
        check_fits(events, self.width, self.height)
        layout, done = (self.downsample, pooled(self.width, self.downsample)), 0
        while done < len(events):
            rows = slice(
                done, min(done + self.bag_events - state.events % self.bag_events, len(events))
            )
            tallies = state.counts, state.touched, state.last_segment
            _count(
                events.x[rows], events.y[rows], *layout, state.events, self.segment_events, *tallies
            )
            state.events, done = state.events + rows.stop - done, rows.stop
            if state.events % self.bag_events == 0:
                state.bags.append(state.counts)
                state.counts = np.zeros_like(state.counts)
        return state

    def finish(self, state: BagState) -> Features:
        bags = [*state.bags, state.counts] if state.events % self.bag_events else state.bags
        return {
            "counts": np.array(bags, np.int32).reshape(-1, self.pixels),
            "touched": state.touched,
            "segments": np.array(pooled(state.events, self.segment_events)),
        }


@njit(cache=True, nogil=True, error_model="numpy")
def _count(
    x: np.ndarray,
    y: np.ndarray,
    downsample: int,
    width: int,
    events_before: int,
    segment_events: int,
    counts: np.ndarray,
    touched: np.ndarray,
    last_segment: np.ndarray,
) -> None:
    segment, filled = divmod(events_before, segment_events)
    for event in range(len(x)):
        row = np.uint32(y[event]) // np.uint32(downsample)
        pixel = row * np.uint32(width) + np.uint32(x[event]) // np.uint32(downsample)
        counts[pixel] += 1
        touched[pixel] += last_segment[pixel] != segment
        last_segment[pixel] = segment
        filled += 1
        if filled == segment_events:
            segment, filled = segment + 1, 0


def speciality(touched: np.ndarray, segments: int) -> np.ndarray:
    """`w = ln(N / (1 + d))` for a pixel that `d` of the `N` training segments touch."""
    return np.log(segments / (1 + touched))


@dataclass(eq=False, repr=False)
class BagOfEvents(VotingClassifier[Bags]):
    """A bag's feature is each pixel's share of its events, times that pixel's speciality.

    With `segments_per_bag=1` and `downsample=1` this is the paper's method. Left as None,
    `downsample` leaves about 32x32 pixels, `segment_events` is a sixteenth of their number, and a
    bag is large enough for a usual clip. Bags count towards a clip's class by their events.
    """

    segment_events: Count | None = None
    segments_per_bag: Count | None = None
    downsample: Count | None = None

    extractor_type = Bags

    @abstractmethod
    def _train(self, rows: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> None: ...

    @abstractmethod
    def _shares(self, rows: np.ndarray) -> np.ndarray: ...

    def _adapt(self, survey: Survey) -> Bags:
        downsample = self.downsample or pooling_for(survey.sensor, _SIDE)
        pixels = Bags(*survey.sensor[:2], downsample=downsample).pixels
        events = self.segment_events or power_of_two(pixels / _PIXELS_PER_SEGMENT_EVENT)
        segments = self.segments_per_bag or power_of_two(_CLIPS_PER_BAG * survey.events / events)
        return Bags(*survey.sensor[:2], events, segments, downsample)

    def _rows(self, features: list[Features]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every bag's feature, its clip's index and its number of events."""
        rows = np.concatenate([found["counts"] for found in features], dtype=np.float32)
        events = rows.sum(axis=1)
        rows /= events[:, None]
        rows *= self.speciality_
        owners = np.repeat(np.arange(len(features)), [len(found["counts"]) for found in features])
        return rows, owners, events

    def _learn(self, features: list[Features], training: Labelled) -> Iterable[dict[str, float]]:
        touched = sum((found["touched"] for found in features), np.zeros(1, np.int64))
        segments = sum(int(found["segments"]) for found in features)
        self.speciality_ = speciality(touched, segments).astype(np.float32)
        rows, owners, events = self._rows(features)
        # A clip's short remainder would be a misleading example, unless it is all there is.
        kept = (2 * events >= self.extractor_.bag_events) | (np.diff(owners, prepend=-1) > 0)
        groups = owners if training.groups is None else training.groups[owners]
        self._train(rows[kept], training.targets[owners[kept]], groups[kept])
        return ()

    def _judge_parts(self, features: list[Features]) -> tuple[np.ndarray, np.ndarray]:
        rows, owners, events = self._rows(features)
        return self._shares(rows) * events[:, None], owners

    def _mean_work(self, clips: Sequence[SizedClip]) -> tuple[float, float]:
        """Events and non-zero features per clip."""
        events = inputs = 0
        for batch in self._batches(clips):
            events += sum(int(found["counts"].sum()) for found in batch)
            inputs += sum(int(np.count_nonzero(found["counts"])) for found in batch)
        return events / len(clips), inputs / len(clips)


@dataclass(eq=False, repr=False)
class BagOfEventsSVM(BagOfEvents):
    """Bag of Events and a linear SVM. `penalty` is its C; None picks it on held-out clips."""

    penalty: Positive | None = None
    seed: Seed = 0

    def _train(self, rows: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> None:
        self.svm_ = train_svm(rows, targets, len(self.classes_), groups, self.penalty, self.seed)

    def _shares(self, rows: np.ndarray) -> np.ndarray:
        return self.svm_.shares(rows)

    def _costs(self, clips: Sequence[SizedClip]) -> Costs:
        events, inputs = self._mean_work(clips)
        return Costs(
            self.svm_.size + self.speciality_.size, events, inputs * (1 + len(self.classes_))
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        return self.svm_._asdict() | {"speciality": self.speciality_}

    def _adopt(self, arrays: dict[str, np.ndarray]) -> None:
        self.speciality_ = arrays["speciality"]
        self.svm_ = LinearSVM(arrays["weights"], arrays["biases"])


@dataclass(eq=False, repr=False)
class BagOfEventsForest(BagOfEvents):
    """Bag of Events and a random forest. The CIFAR10-DVS paper grows 5,000 `trees`."""

    trees: Annotated[int, Range(1, 20_000)] = 500
    seed: Seed = 0

    def _train(self, rows: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> None:
        self.forest_ = grow_forest(rows, targets, self.trees, self.seed)

    def _shares(self, rows: np.ndarray) -> np.ndarray:
        return self.forest_.votes(rows, len(self.classes_))[0]

    def _costs(self, clips: Sequence[SizedClip]) -> Costs:
        events, inputs = self._mean_work(clips)
        # A comparison costs what an addition does.
        comparisons = sum(
            self.forest_.votes(self._rows(batch)[0], len(self.classes_))[1]
            for batch in self._batches(clips)
        )
        size = len(self.forest_.features) + self.speciality_.size
        return Costs(size, events + comparisons / len(clips), inputs)

    def _arrays(self) -> dict[str, np.ndarray]:
        return self.forest_._asdict() | {"speciality": self.speciality_}

    def _adopt(self, arrays: dict[str, np.ndarray]) -> None:
        self.speciality_ = arrays["speciality"]
        forest = Forest(*(arrays[name] for name in Forest._fields))
        self.forest_ = forest.checked(self.extractor_.pixels, len(self.classes_))
