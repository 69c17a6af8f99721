"""HATS: histograms of averaged time surfaces, and a linear SVM (Sironi et al. 2018)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta
from numba import njit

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
)
from spiking.models.labelled import LabelledClips
from spiking.models.parameters import Count, Positive, Seed

_SIDE = 48
_RESCALE_AFTER_TAUS = 20


@dataclass
class SurfaceState:
    """Each cell's memory and summed surfaces, and the events that have yet to leave the memory.

    Instead of decaying the memory, new events weigh `exp((t - origin) / τ)`.
    """

    memory: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    recent_us: np.ndarray
    recent_indices: np.ndarray
    origin_us: int | None = None


@dataclass(frozen=True)
class TimeSurfaces(Extractor[SurfaceState]):
    """The mean time surface of each cell and polarity: `(row, column, polarity, dy, dx)`.

    An event's surface sums `exp(-age / tau_us)` over the earlier events of its cell and polarity,
    by their offset within `radius`, that are at most `window_us` old. The mean is over the cell's
    events of both polarities. Cell sides and offsets count pixels after `downsample`.
    """

    width: int
    height: int
    cell: int = 10
    radius: int = 3
    window_us: int = 100_000
    tau_us: int = 10**9
    downsample: int = 1

    may_be_zero = ("radius",)

    @property
    def grid(self) -> tuple[int, int]:
        side = self.cell * self.downsample
        return pooled(self.height, side), pooled(self.width, side)

    @property
    def stride(self) -> int:
        """Rows of memory share their margins. A surface with this stride is then one run."""
        return max(self.cell, self.radius + 1) + self.radius

    def start(self) -> SurfaceState:
        planes, empty = 2 * self.grid[0] * self.grid[1], np.zeros(0, np.int64)
        memory = np.zeros((planes, (self.cell + 2 * self.radius + 1) * self.stride))
        sums = np.zeros((planes, (2 * self.radius + 1) * self.stride))
        return SurfaceState(memory, sums, np.zeros(planes, np.int64), empty, empty)

    def push(self, events: Events, state: SurfaceState) -> SurfaceState:
        check_fits(events, self.width, self.height)
        if state.origin_us is None:
            state.origin_us = events.start_us
        times = np.concatenate([state.recent_us, events.t])
        indices = np.empty(len(times), np.int64)
        indices[: len(state.recent_indices)] = state.recent_indices
        expired, state.origin_us = _add_surfaces(
            *(times, indices, events.x, events.y, events.p),
            *(self.downsample, self.cell, self.radius, self.stride, self.grid[1]),
            *(self.window_us, float(self.tau_us), state.origin_us),
            *(state.memory, state.sums, state.counts),
        )
        state.recent_us, state.recent_indices = times[expired:], indices[expired:]
        return state

    def finish(self, state: SurfaceState) -> Features:
        side = 2 * self.radius + 1
        sums = state.sums.reshape(*self.grid, 2, side, self.stride)[..., :side]
        counts = state.counts.reshape(*self.grid, 2).sum(axis=-1)
        # Taking an event out of the memory can leave a rounding error below zero.
        means = np.maximum(sums, 0) / np.maximum(counts, 1)[..., None, None, None]
        return {"surfaces": means.astype(np.float32), "events": np.array(counts.sum())}


@njit(cache=True, nogil=True, error_model="numpy")
def _add_surfaces(
    times: np.ndarray,
    indices: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    downsample: int,
    cell: int,
    radius: int,
    stride: int,
    grid_width: int,
    window_us: int,
    tau_us: float,
    origin_us: int,
    memory: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
) -> tuple[int, int]:
    """`times` and `indices` start with carried events. Returns the expired count and origin."""
    flat, carried, expired = memory.ravel(), len(times) - len(x), 0
    for event in range(len(x)):
        now = times[carried + event]
        while now - times[expired] > window_us:
            flat[indices[expired]] -= np.exp((times[expired] - origin_us) / tau_us)
            expired += 1
        if now - origin_us > _RESCALE_AFTER_TAUS * tau_us:
            shrink = np.exp((origin_us - now) / tau_us)
            for index in range(len(flat)):
                flat[index] *= shrink
            origin_us = now
        row = np.uint32(y[event]) // np.uint32(downsample)
        column = np.uint32(x[event]) // np.uint32(downsample)
        cell_row, cell_column = (
            np.int64(row // np.uint32(cell)),
            np.int64(column // np.uint32(cell)),
        )
        plane = 2 * (cell_row * grid_width + cell_column) + p[event]
        within = (np.int64(row) - cell_row * cell) * stride + np.int64(column) - cell_column * cell
        corner, weight = plane * memory.shape[1] + within, np.exp((now - origin_us) / tau_us)
        patch, total, inverse = flat[corner:], sums[plane], 1 / weight
        for offset in range(len(total)):
            total[offset] += patch[offset] * inverse
        indices[carried + event] = corner + radius * (stride + 1)
        patch[radius * (stride + 1)] += weight
        counts[plane] += 1
    return expired, origin_us


class HATS(FeatureClassifier):
    """A linear SVM on the averaged time surfaces, each raised to `power`.

    Left as None, `downsample` leaves about 48x48 pixels, and `penalty`, the SVM's C, is chosen on
    held-out training clips.
    """

    extractor_type = TimeSurfaces

    cell: Annotated[int, Meta(ge=1, le=256)] = 6
    radius: Annotated[int, Meta(ge=0, le=16)] = 3
    window_us: Count = 30_000
    tau_us: Count = 10**9
    downsample: Count | None = None
    power: Positive = 0.5
    penalty: Positive | None = None
    seed: Seed = 0

    def make_extractor(self, profile: DataProfile) -> TimeSurfaces:
        downsample = self.downsample or pooling_for(profile.sensor, _SIDE)
        settings = self.cell, self.radius, self.window_us, self.tau_us, downsample
        return TimeSurfaces(*profile.sensor[:2], *settings)

    def _rows(self, features: list[Features]) -> np.ndarray:
        rows = np.array([one["surfaces"].ravel() for one in features])
        rows **= self.power
        return rows

    def learn_features(
        self, features: list[Features], training: LabelledClips
    ) -> Iterable[dict[str, float]]:
        groups = np.arange(len(features)) if training.groups is None else training.groups
        rows, classes = self._rows(features), len(self.classes_)
        self.svm_ = train_svm(rows, training.targets, classes, groups, self.penalty, self.seed)
        return ()

    def classify_features(self, features: list[Features]) -> np.ndarray:
        has_events = np.array([one["events"] > 0 for one in features])
        return self.svm_.scores(self._rows(features)) * has_events[:, None]

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        events = inputs = 0
        for batch in self.feature_batches(clips):
            events += sum(int(one["events"]) for one in batch)
            inputs += sum(int(np.count_nonzero(one["surfaces"])) for one in batch)
        products = events * (2 * self.radius + 1) ** 2 + inputs * len(self.classes_)
        return Costs(self.svm_.size, accumulates=0, multiply_accumulates=products / len(clips))

    def get_arrays(self) -> dict[str, np.ndarray]:
        return self.svm_._asdict()

    def set_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.svm_ = LinearSVM(**arrays)
