"""Nearest neighbours on the eight statistics of the CIFAR10-DVS paper."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from spiking.analysis.profile import DataProfile
from spiking.evaluate.statistics import EIGHT_STATISTICS, StatisticsAccumulator
from spiking.events import Clip, Events
from spiking.models.base import Costs
from spiking.models.features import Extractor, FeatureClassifier, Features
from spiking.models.labelled import LabelledClips
from spiking.models.parameters import Count, Region


@dataclass(frozen=True)
class StatisticsExtractor(Extractor[StatisticsAccumulator]):
    """The feature `statistics` holds the fields of `Statistics`, in their order."""

    def start(self) -> StatisticsAccumulator:
        return StatisticsAccumulator()

    def push(self, events: Events, state: StatisticsAccumulator) -> StatisticsAccumulator:
        state.add(events)
        return state

    def finish(self, state: StatisticsAccumulator) -> Features:
        return {"statistics": np.array(state.statistics(), float)}


class KNN(FeatureClassifier):
    """The vote of the `k` nearest training clips, by one `statistic` or by all eight.

    Each statistic is scaled by its deviation over the training clips. A tie goes to the class with
    the nearer neighbours.
    """

    extractor_type = StatisticsExtractor
    is_trained = False

    statistic: Literal[
        "all", "NoE", "NoONE", "NoOFFE", "RoPN", "MNoXA", "MNoYA", "SDoXA", "SDoYA"
    ] = "all"
    k: Count = 10
    # These statistics describe the recordings as they are, with their place and their noise.
    hot_pixels: bool | Sequence[Sequence[int]] | None = False
    trim: bool | None = False
    region: Region | None = "sensor"

    def make_extractor(self, profile: DataProfile) -> StatisticsExtractor:
        return StatisticsExtractor()

    def _rows(self, features: list[Features]) -> np.ndarray:
        rows = np.array([one["statistics"][: len(EIGHT_STATISTICS)] for one in features])
        return rows[:, [self.statistic in ("all", name) for name in EIGHT_STATISTICS]]

    def learn_features(
        self, features: list[Features], training: LabelledClips
    ) -> Iterable[dict[str, float]]:
        rows = self._rows(features)
        scales = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1)
        self.set_arrays({"points": rows / scales, "scales": scales, "targets": training.targets})
        return ()

    def classify_features(self, features: list[Features]) -> np.ndarray:
        ranks = np.arange(1, min(self.k, len(self.targets_)) + 1)
        _, neighbours = self.tree_.query(self._rows(features) / self.scales_, ranks)
        votes = 1 + 1e-3 / len(ranks) / ranks
        evidence = np.zeros((len(features), len(self.classes_)))
        np.add.at(evidence, (np.arange(len(features))[:, None], self.targets_[neighbours]), votes)
        return evidence * np.array([[one["statistics"][0] > 0] for one in features])

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        """Three additions per event, and the products of a brute-force search."""
        events = sum(one["statistics"][0] for batch in self.feature_batches(clips) for one in batch)
        return Costs(self.tree_.data.size, 3 * float(events) / len(clips), self.tree_.data.size)

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {"points": self.tree_.data, "scales": self.scales_, "targets": self.targets_}

    def set_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.tree_ = KDTree(arrays["points"])
        self.scales_, self.targets_ = arrays["scales"], arrays["targets"]
