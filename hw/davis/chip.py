"""A stream in Loihi's arithmetic."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from hw.loihi.conversion import ChipModel, convert
from hw.loihi.measurement import class_votes
from hw.loihi.readout import output_per_spike
from hw.loihi.simulator import Activity
from spiking.events import Events
from spiking.models import Classifier
from spiking.models.torch_classifier import TorchClassifier
from spiking.streaming import SlidingWindow, Stream
from spiking.transforms.mapping import Fit


class _ChipWindow(SlidingWindow):
    """The evidence is each class's output spikes, as on the chip.

    A detector needs probabilities, so it gets the float network's for those counts.
    """

    def __init__(self, chip: ChipModel, step_us: int, window_steps: int) -> None:
        super().__init__(self.votes, step_us, window_steps, chip.model.features)
        self._chip, self._weigh = chip, _as_in_floats(chip.model, window_steps)
        self._activity: list[Activity] = []

    def votes(self, events: Events) -> np.ndarray:
        self._activity = self._chip.simulator.run(self._chip.inputs(events))
        return class_votes(self._activity[-1].spikes, len(self._chip.model.classes_))

    def evidence(self) -> np.ndarray:
        votes = super().evidence()
        return self._weigh(votes) if self.is_continuous and votes.any() else votes

    def close_step(self, end_us: int) -> None:
        super().close_step(end_us)
        self._activity = []

    def firing(self) -> dict[str, np.ndarray]:
        return {
            layer.name: np.moveaxis(activity.spikes[-1, -1], 0, -1).ravel() != 0
            for layer, activity in zip(self._chip.network.layers, self._activity, strict=False)
            if len(activity.spikes)
        }


def _as_in_floats(model: Any, steps: int) -> Callable[[np.ndarray], np.ndarray]:
    """From each class's spikes to the evidence that the float network would give."""
    if not isinstance(model, TorchClassifier):
        return np.asarray
    network = model.network()
    outputs_per_class = math.prod([*network.shapes().values()][-1]) / len(model.classes_)
    readout: Any = model.make_readout()
    worth = output_per_spike(network) / outputs_per_class
    return lambda votes: readout.vote(votes * worth, steps)


def chip_stream(
    model: Classifier, *, fit: Fit | None = None, spikes: bool = False, detect: bool = False
) -> Stream:
    """As `model.stream`, but quantised, and run on the integer simulator in a sliding window."""
    unfiltered = copy(model)
    # The stream applies the filters.
    unfiltered.preprocessing_ = model.preprocessing_.after_filters()
    chip, floating = convert(unfiltered), model.stream()
    window = _ChipWindow(chip, floating.step_us, floating.window_us // floating.step_us)
    inputs = model.preprocessing_, model.clip_stats_
    detector = model.detector_for(window) if detect else None
    return Stream(window, window.votes, floating.classes, *inputs, fit, spikes, detector)
