"""A clip's statistics as features, which cross-validation can keep like any others."""

from dataclasses import dataclass

import numpy as np

from spiking.evaluate.statistics import StatisticsAccumulator
from spiking.events import Events
from spiking.models.features import Extractor, Features


@dataclass(frozen=True)
class StatisticsExtractor(Extractor[StatisticsAccumulator]):
    """`statistics` holds the fields of `Statistics`, in their order."""

    def start(self) -> StatisticsAccumulator:
        return StatisticsAccumulator()

    def push(self, events: Events, state: StatisticsAccumulator) -> StatisticsAccumulator:
        state.add(events)
        return state

    def finish(self, state: StatisticsAccumulator) -> Features:
        return {"statistics": np.array(state.statistics(), float)}
