"""Bag of Events (Peng et al. 2016), with a linear SVM or a random forest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numba import njit

from baselines.forest import Forest, grow_forest
from baselines.linear_svm import LinearSVM, train_svm
from spiking.analysis.profile import DataProfile
from spiking.events import Clip, Events
from spiking.models.base import Costs
from spiking.models.features import (
    Extractor,
    FeatureClassifier,
    Features,
    check_fits,
    pooled,
    pooling_for,
    power_of_two,
    score_parts,
    sum_by_clip,
)
from spiking.models.labelled import LabelledClips
from spiking.models.parameters import Count, Positive, Seed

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
            arrays = state.counts, state.touched, state.last_segment
            _count(
                events.x[rows], events.y[rows], *layout, state.events, self.segment_events, *arrays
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


class BagRows(NamedTuple):
    """Each bag's feature, its clip's index and its number of events.

    The feature is each pixel's fraction of the bag's events, times that pixel's speciality.
    """

    rows: np.ndarray
    clip_indices: np.ndarray
    events: np.ndarray

    @classmethod
    def of(cls, features: list[Features], specialities: np.ndarray) -> "BagRows":
        rows = np.concatenate([one["counts"] for one in features], dtype=np.float32)
        events = rows.sum(axis=1)
        rows /= events[:, None]
        rows *= specialities
        bags = [len(one["counts"]) for one in features]
        return cls(rows, np.repeat(np.arange(len(features)), bags), events)


class BagOfEvents(FeatureClassifier):
    """Bag of Events. Bags count towards a clip's class in proportion to their events.

    With `segments_per_bag=1` and `downsample=1` this is the paper's method.

    Parameters
    ----------
    classifier : {"svm", "forest"}
    segment_events : int, optional
        By default, a sixteenth of the number of pixels.
    segments_per_bag : int, optional
        By default, enough for a typical clip.
    downsample : int, optional
        By default, it leaves about 32x32 pixels.
    penalty : float, optional
        The SVM's C. By default it is chosen on held-out training clips.
    trees : int
        The size of the forest. The CIFAR10-DVS paper grows 5,000.
    seed : int
    """

    classifier: Literal["svm", "forest"] = "svm"
    segment_events: Count | None = None
    segments_per_bag: Count | None = None
    downsample: Count | None = None
    penalty: Positive | None = None
    trees: Annotated[int, Meta(ge=1, le=20_000)] = 500
    seed: Seed = 0

    extractor_type = Bags
    score_parts = score_parts

    def make_extractor(self, profile: DataProfile) -> Bags:
        downsample = self.downsample or pooling_for(profile.sensor, _SIDE)
        pixels = Bags(*profile.sensor[:2], downsample=downsample).pixels
        events = self.segment_events or power_of_two(pixels / _PIXELS_PER_SEGMENT_EVENT)
        segments = self.segments_per_bag or power_of_two(
            _CLIPS_PER_BAG * profile.median_events / events
        )
        return Bags(*profile.sensor[:2], events, segments, downsample)

    def learn_features(
        self, features: list[Features], training: LabelledClips
    ) -> Iterable[dict[str, float]]:
        touched = sum((one["touched"] for one in features), np.zeros(1, np.int64))
        segments = sum(int(one["segments"]) for one in features)
        self.speciality_ = speciality(touched, segments).astype(np.float32)
        rows, clips, events = BagRows.of(features, self.speciality_)
        # A clip's short remainder would be a misleading example, unless it is all there is.
        kept = (2 * events >= self.extractor_.bag_events) | (np.diff(clips, prepend=-1) > 0)
        groups = clips if training.groups is None else training.groups[clips]
        examples = rows[kept], training.targets[clips[kept]]
        self.rule_: LinearSVM | Forest = (
            train_svm(*examples, len(self.classes_), groups[kept], self.penalty, self.seed)
            if self.classifier == "svm"
            else grow_forest(*examples, self.trees, self.seed)
        )
        return ()

    def classify_features(self, features: list[Features]) -> np.ndarray:
        return sum_by_clip(*self.classify_parts(features), len(features))

    def classify_parts(self, features: list[Features]) -> tuple[np.ndarray, np.ndarray]:
        """`(bag, class)` evidence, and the index of each bag's clip."""
        (rows, clips, events), rule = BagRows.of(features, self.speciality_), self.rule_
        if isinstance(rule, LinearSVM):
            return rule.scores(rows) * events[:, None], clips
        return rule.votes(rows, len(self.classes_))[0] * events[:, None], clips

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        """A comparison in a tree counts as one accumulate."""
        rule, classes, additions, products = self.rule_, len(self.classes_), 0, 0
        for batch in self.feature_batches(clips):
            additions += sum(int(one["counts"].sum()) for one in batch)
            products += sum(int(np.count_nonzero(one["counts"])) for one in batch)
            if isinstance(rule, Forest):
                additions += rule.votes(BagRows.of(batch, self.speciality_).rows, classes)[1]
        size = len(rule.features) if isinstance(rule, Forest) else rule.size
        products *= 1 if isinstance(rule, Forest) else 1 + classes
        return Costs(size + self.speciality_.size, additions / len(clips), products / len(clips))

    def get_arrays(self) -> dict[str, np.ndarray]:
        return self.rule_._asdict() | {"speciality": self.speciality_}

    def set_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.speciality_ = arrays["speciality"]
        if self.classifier == "svm":
            self.rule_ = LinearSVM(arrays["weights"], arrays["biases"])
        else:
            forest = Forest(*(arrays[name] for name in Forest._fields))
            self.rule_ = forest.checked(self.extractor_.pixels, len(self.classes_))


BOE_FOREST = partial(BagOfEvents, classifier="forest")
