"""SFNN's feature stages, joined: events in, and an address table for each detector peak out."""

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spiking.events import Events
from spiking.models.features import Extractor, Features
from spiking.models.sfnn.c1 import compete
from spiking.models.sfnn.coding import AddressTable, address_table
from spiking.models.sfnn.detector import DetectorState, MotionDetector, Peaks
from spiking.models.sfnn.s1 import S1, S1State


class Slice(NamedTuple):
    """C1 at one peak of the detector: the time since the clip's start, and the voltage there."""

    time_us: int
    voltage: float
    table: AddressTable


@dataclass
class SlicerState:
    """S1 trails the detector by its search range, so that it can stop at a confirmed peak.

    `slices` holds those found so far. A stream takes them out as they come.
    """

    s1: S1State
    detector: DetectorState
    waiting: deque[Events] = field(default_factory=deque)
    waiting_from: int = 0  # the index, in the whole stream, of the first waiting chunk's start
    convolved: int = 0
    received: int = 0
    start_us: int | None = None
    slices: list[Slice] = field(default_factory=list)


@dataclass(frozen=True)
class Slicer(Extractor[SlicerState]):
    """Detector, S1, C1 and address table. Override `s1`, `detector` or `read` to replace one.

    Every peak gives a slice. The model drops the weak ones, by a threshold that it learns.
    """

    width: int
    height: int
    search_events: int
    downsample: int = 1
    forgetting: float = 10.0
    detector_tau_us: int = 20_000
    c1_threshold: float = 0.2
    spikes_per_slice: int = 100

    may_be_zero = ("forgetting", "c1_threshold")

    @cached_property
    def s1(self) -> S1:
        return S1(self.width, self.height, self.forgetting, downsample=self.downsample)

    @cached_property
    def detector(self) -> MotionDetector:
        return MotionDetector(self.search_events, self.detector_tau_us)

    @property
    def outputs(self) -> int:
        """The number of addresses."""
        return len(self.s1.filters) * self.s1.cells[0] * self.s1.cells[1]

    def read(self, maps: np.ndarray) -> AddressTable:
        """From S1's maps to the responses that will spike."""
        return address_table(compete(maps, threshold=self.c1_threshold), self.spikes_per_slice)

    def start(self) -> SlicerState:
        return SlicerState(self.s1.start(), self.detector.start())

    def push(self, events: Events, state: SlicerState) -> SlicerState:
        if state.start_us is None:
            state.start_us = events.start_us
        if len(events):
            state.waiting.append(events)
            state.received += len(events)
            peaks, state.detector = self.detector.push(events.t, state.detector)
            self._slice_at(peaks, state)
            self._convolve_until(state.received - self.search_events, state)
        return state

    def finish(self, state: SlicerState) -> Features:
        self._slice_at(self.detector.finish(state.detector), state)
        tables = [found.table for found in state.slices]
        return {
            "events": np.array(state.received),
            "times_us": np.array([found.time_us for found in state.slices], np.int64),
            "voltages": np.array([found.voltage for found in state.slices], np.float64),
            "lengths": np.array([len(table.addresses) for table in tables], np.int64),
            "addresses": np.concatenate([np.zeros(0, np.int32), *(t.addresses for t in tables)]),
            "responses": np.concatenate([np.zeros(0, np.float32), *(t.responses for t in tables)]),
        }

    def _slice_at(self, peaks: Peaks, state: SlicerState) -> None:
        for index, voltage in zip(peaks.indices.tolist(), peaks.voltages.tolist(), strict=True):
            time_us = self._convolve_until(index + 1, state)
            table = self.read(self.s1.maps(state.s1, time_us))
            state.slices.append(Slice(time_us - (state.start_us or 0), voltage, table))

    def _convolve_until(self, count: int, state: SlicerState) -> int:
        """Bring S1 to `count` events of the stream, and return the time of the last one added."""
        time_us = 0
        while state.convolved < count:
            chunk = state.waiting[0]
            stop = min(count - state.waiting_from, len(chunk))
            state.s1 = self.s1.push(
                chunk, state.s1, slice(state.convolved - state.waiting_from, stop)
            )
            state.convolved, time_us = state.waiting_from + stop, int(chunk.t[stop - 1])
            if stop == len(chunk):
                state.waiting_from += len(state.waiting.popleft())
        return time_us
