"""Mapping events to a sensor of another size."""

from typing import Literal, get_args

import numpy as np

from spiking.errors import SpikingError, unknown
from spiking.events import Events, Sensor
from spiking.transforms.filters import coordinate_table, run_passes
from spiking.transforms.kernels import remap_pixels

Fit = Literal["scale", "stretch", "crop"]


class SensorMap:
    """Map events from a sensor of any size to `target`, with the centres aligned.

    Parameters
    ----------
    target : Sensor
    fit : {"scale", "stretch", "crop"}
        "scale" keeps the aspect ratio, fills the target and crops the excess. "stretch" scales each
        axis separately. "crop" keeps the pixel size, and crops or pads.
    """

    def __init__(self, target: Sensor, fit: Fit) -> None:
        if fit not in get_args(Fit):
            raise unknown("fit", fit, get_args(Fit))
        self._target, self._fit = target, fit
        self._tables: dict[Sensor, tuple[np.ndarray, ...]] = {}

    def __call__(self, events: Events) -> Events:
        if not events.sensor.declared:
            raise SpikingError(
                "To be mapped, events need their sensor's size. Give it as width and height, or "
                "with --size."
            )
        if events.sensor[:2] == self._target[:2]:
            return events.on_sensor(self._target)
        if events.sensor not in self._tables:
            self._tables[events.sensor] = self._tables_for(events.sensor)
        columns = run_passes([(remap_pixels, self._tables[events.sensor])], events)
        return Events.trusted(*columns, self._target, events.start_us, events.end_us)

    def _tables_for(self, source: Sensor) -> tuple[np.ndarray, ...]:
        ratios = np.divide(self._target[:2], source[:2]).tolist()
        zooms = {"scale": [max(ratios)] * 2, "stretch": ratios, "crop": [1, 1]}[self._fit]
        return tuple(
            coordinate_table(np.floor((np.arange(old) + (1 - old) / 2) * zoom + new / 2), new)
            for old, new, zoom in zip(source[:2], self._target[:2], zooms, strict=True)
        )
