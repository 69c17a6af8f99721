"""Putting the events of one sensor onto another."""

from typing import Literal, get_args

import numpy as np

from spiking.errors import SpikingError, unknown
from spiking.events import Events, Sensor
from spiking.transforms.filters import places, run_passes
from spiking.transforms.kernels import keep_moved

Fit = Literal["scale", "stretch", "crop"]


class SensorMap:
    """Call it on events from a sensor of any size, to have them on `target`. Centres coincide.

    "scale" keeps the proportions, fills the target and cuts what overhangs. "stretch" scales each
    axis to fit. "crop" keeps the pixels as they are, and cuts or pads.
    """

    def __init__(self, target: Sensor, fit: Fit) -> None:
        if fit not in get_args(Fit):
            raise unknown("fit", fit, get_args(Fit))
        self._target, self._fit = target, fit
        self._places: dict[Sensor, tuple[np.ndarray, ...]] = {}

    def __call__(self, events: Events) -> Events:
        if not events.sensor.declared:
            raise SpikingError(
                "To be mapped, events need their sensor's size. Give it as width and height, or "
                "with --size."
            )
        if events.sensor[:2] == self._target[:2]:
            return events.on_sensor(self._target)
        if events.sensor not in self._places:
            self._places[events.sensor] = self._places_for(events.sensor)
        columns = run_passes([(keep_moved, self._places[events.sensor])], events)
        return Events.trusted(*columns, self._target, events.start_us, events.end_us)

    def _places_for(self, source: Sensor) -> tuple[np.ndarray, ...]:
        ratios = np.divide(self._target[:2], source[:2]).tolist()
        zooms = {"scale": [max(ratios)] * 2, "stretch": ratios, "crop": [1, 1]}[self._fit]
        return tuple(
            places(np.floor((np.arange(old) + (1 - old) / 2) * zoom + new / 2), new)
            for old, new, zoom in zip(source[:2], self._target[:2], zooms, strict=True)
        )
