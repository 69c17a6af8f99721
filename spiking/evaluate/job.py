"""One model on one fold: a picklable Job, and the Run that it gives."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from spiking.errors import SpikingError
from spiking.evaluate.results import Raster, Run
from spiking.evaluate.scores import NO_ANSWER
from spiking.events import Clip, Events
from spiking.models import Classifier
from spiking.utils.files import replacing
from spiking.utils.parallel import core_count

_LATENCY_CLIPS = 20
_LATENCY_SECONDS = 2
_PROBE_BATCH_EVENTS = 5_000_000
_RASTER_SPIKES_PER_LAYER = 1500


class Part(NamedTuple):
    """One side of a split."""

    clips: Sequence[Clip]
    labels: np.ndarray
    groups: np.ndarray


class Packed(NamedTuple):
    """A trained model on its way from a worker: its file's content, or why it has none."""

    content: bytes | str

    @classmethod
    def of(cls, model: Classifier) -> "Packed":
        try:
            with TemporaryDirectory() as folder:
                model.save(path := Path(folder, "model.safetensors"))
                return cls(path.read_bytes())
        except Exception as error:
            return cls(str(error))

    def save(self, path: Path) -> None:
        if isinstance(self.content, str):
            raise SpikingError(self.content)
        with replacing(path) as draft:
            draft.write_bytes(self.content)


@dataclass(frozen=True)
class Job:
    """All that a run needs. It writes no file, so it can run in any process that sees the data.

    `probes` are the places in `test` of the clips on which costs are measured. Those of them in
    `held` are small enough to hold in memory, for latency and for accuracy at `times_us`.
    """

    name: str
    fold: int
    key: str
    model: Classifier
    classes: Sequence[str]
    training: Part = field(repr=False)
    validation: Part | None = field(repr=False)
    test: Part = field(repr=False)
    probes: Sequence[int] = field(repr=False)
    held: Sequence[int] = field(repr=False)
    times_us: Sequence[int] = field(repr=False)

    def run(self) -> tuple[Run, Classifier]:
        """Train a fresh copy of the model and test it."""
        model: Classifier = clone(self.model)
        validation = None if self.validation is None else self.validation[:2]
        _, fit_seconds = _timed(model.fit, *self.training, validation)
        labels, predict_seconds = _timed(model.predict, self.test.clips)
        places = {name: place for place, name in enumerate(self.classes)}
        predicted = [places.get(label, NO_ANSWER) for label in labels]
        run = Run(self.key, self.fold, predicted, fit_seconds, predict_seconds)
        run.history = [{name: float(row[name]) for name in row} for row in model.history_]
        run.notes = list(model.notes())
        run.machine = f"{platform.system()} {platform.machine()}, {core_count()} CPU cores"
        if self.probes:
            self._measure(model, run)
        return run, model

    def run_on_worker(self, with_model: bool) -> tuple[Run, Packed | None]:
        """`run`, with a result that needs no GPU to open."""
        run, model = self.run()
        run.machine += " (a Dask worker)"
        return run, Packed.of(model) if with_model else None

    def _measure(self, model: Classifier, run: Run) -> None:
        with _optional("Costs", run):
            run.costs = vars(model.costs([self.test.clips[place] for place in self.probes]))
        if not getattr(model, "takes_events", True):  # it reads a recording's other modalities
            return
        if not self.held:
            run.notes.append("The clips are too large to time, or to cut short, in memory.")
            return
        with _optional("Latency", run):
            run.latency_seconds = _latency(model, [self.test.clips[place] for place in self.held])
        with _optional("Accuracy against time", run):
            run.early_hits, run.early_clips = self._early_hits(model), len(self.held)
        if self.fold == 0 and model.is_spiking:
            with _optional("Spikes", run):
                spikes = model.spikes(self.test.clips[self.held[0]])
                run.raster = {layer: _thinned(*spikes[layer]) for layer in spikes}
                run.raster_label = str(self.test.labels[self.held[0]])

    def _early_hits(self, model: Classifier) -> list[int]:
        hits = np.zeros(len(self.times_us), int)
        for places, batch in self._held_batches():
            for column, time_us in enumerate(self.times_us):
                labels = model.predict([_early(clip, time_us, self.times_us[-1]) for clip in batch])
                hits[column] += np.sum(labels == self.test.labels[places])
        return hits.tolist()

    def _held_batches(self) -> Iterator[tuple[list[int], list[Events]]]:
        places, batch = [], []
        for place in self.held:
            places.append(place)
            batch.append(self.test.clips[place].events())
            if sum(map(len, batch)) > _PROBE_BATCH_EVENTS or place == self.held[-1]:
                yield places, batch
                places, batch = [], []


def _timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = perf_counter()
    return call(*arguments), perf_counter() - start


def _early(clip: Events, time_us: int, usual_us: int) -> Events:
    """The events of the first `time_us`, in a span of the usual length.

    A shorter span would be unfair to a model that spreads its frames over the span, as it would see
    the motion slowed down. The clip's own span could give away its class.
    """
    seen = clip.between(clip.start_us, clip.start_us + time_us)
    return seen.between(clip.start_us, clip.start_us + usual_us)


def _latency(model: Classifier, clips: Sequence[Clip]) -> float:
    """The median time from one clip's events, in memory, to its label."""
    # The warm-up takes a clip of its own, since a model may remember the clips that it has seen.
    model.predict([clips[-1].events()])
    seconds: list[float] = []
    for clip in clips[:-1][:_LATENCY_CLIPS] or clips:
        seconds.append(_timed(model.predict, [clip.events()])[1])
        if sum(seconds) > _LATENCY_SECONDS:
            break
    return float(np.median(seconds))


def _thinned(times_us: np.ndarray, neurons: np.ndarray) -> Raster:
    """Few enough spikes to draw: all those of evenly spread neurons among the ones that fire."""
    firing = np.unique(neurons)
    stride = max(-(-len(neurons) // _RASTER_SPIKES_PER_LAYER), 1)
    shown = np.isin(neurons, firing[::stride])
    return {
        "spikes": len(neurons),
        "times_us": times_us[shown].tolist(),
        "neurons": neurons[shown].tolist(),
    }


@contextmanager
def _optional(figure: str, run: Run) -> Iterator[None]:
    """A figure that a model cannot give must not cost it its accuracy."""
    try:
        yield
    except Exception as error:
        run.notes.append(f"{figure} could not be measured: {error}")
