"""A clip's statistics as features, which cross-validation can keep like any others."""

from dataclasses import dataclass

import numpy as np

from spiking.evaluate.statistics import Tally
from spiking.events import Events
from spiking.models.features import Extractor, Features


@dataclass(frozen=True)
class StatisticsExtractor(Extractor[Tally]):
    """`statistics` holds the fields of `Statistics`, in their order."""

    def start(self) -> Tally:
        return Tally()

    def push(self, events: Events, state: Tally) -> Tally:
        state.add(events)
        return state

    def finish(self, state: Tally) -> Features:
        return {"statistics": np.array(state.statistics(), float)}
