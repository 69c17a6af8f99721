"""Training and testing one model on one fold."""

import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from spiking.errors import SpikingError
from spiking.evaluate.records import NOT_JUDGED, Raster, Run
from spiking.evaluate.scores import NO_ANSWER
from spiking.evaluate.sources import check_loaded
from spiking.events import Clip, Events
from spiking.models import Classifier
from spiking.models.diagnosis import FailedTrainingWarning
from spiking.models.file import SavedModel
from spiking.utils.parallel import core_count

NOT_SAVED = "The trained model could not be saved"
_LATENCY_CLIPS = 20
_LATENCY_SECONDS = 2
_PROBE_BATCH_EVENTS = 5_000_000
_RASTER_SPIKES_PER_LAYER = 1500


class Subset(NamedTuple):
    """The training, validation or test clips of a fold."""

    clips: Sequence[Clip]
    labels: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True, repr=False)
class Job:
    """The picklable inputs of a run. It writes no files, so it can run on any worker.

    `modules` holds the hashes of the model's source. `probes` index the test clips on which costs
    are measured. `small_probes` are those that fit in memory, used for latency and for accuracy at
    `times_us`.
    """

    name: str
    fold: int
    key: str
    model: Classifier
    modules: dict[str, str]
    classes: Sequence[str]
    training: Subset
    validation: Subset | None
    test: Subset
    probes: Sequence[int]
    small_probes: Sequence[int]
    times_us: Sequence[int]
    score_parts: bool = False
    returns_model: bool = False

    def run(self) -> tuple[Run, SavedModel | None]:
        """Train a fresh copy of the model and test it.

        The model is returned as plain data, which a cluster's client can store without a GPU.
        """
        check_loaded(self.modules)
        model: Classifier = clone(self.model)
        validation = None if self.validation is None else self.validation[:2]
        with warnings.catch_warnings(action="ignore", category=FailedTrainingWarning):
            _, fit_seconds = _timed(model.fit, *self.training, validation)
        if model.failure_ and not model.cut_short_:
            raise SpikingError(f"Its training failed. {model.failure_}")
        labels, predict_seconds = _timed(model.predict, self.test.clips)
        indices = {name: index for index, name in enumerate(self.classes)}
        predicted = [indices.get(label, NO_ANSWER) for label in labels]
        run = Run(self.key, self.fold, predicted, fit_seconds, predict_seconds)
        run.history = [{name: float(row[name]) for name in row} for row in model.history_]
        run.notes, run.plan = list(model.notes()), dict(model.plan_)
        if model.failure_:
            run.notes.append(f"{NOT_JUDGED} {model.failure_}")
        run.machine = f"{platform.system()} {platform.machine()}, {core_count()} CPU cores"
        if self.score_parts and hasattr(model, "score_parts"):
            run.part_accuracy = float(model.score_parts(self.test.clips, self.test.labels))
        if self.probes:
            self._measure(model, run)
        check_loaded(self.modules)  # for modules that the run itself imported
        if self.returns_model:
            with _noting_errors(NOT_SAVED, run):
                saved = model.to_saved()
                saved.document()  # refuses a state that is not plain data
                return run, saved
        return run, None

    def _measure(self, model: Classifier, run: Run) -> None:
        with _noting_errors("Costs could not be measured", run):
            run.costs = vars(model.costs([self.test.clips[index] for index in self.probes]))
        if not getattr(model, "takes_events", True):  # it reads paired frames instead
            return
        if not self.small_probes:
            run.notes.append("The clips are too large to measure latency or accuracy against time.")
            return
        with _noting_errors("Latency could not be measured", run):
            run.latency_seconds = _latency(
                model, [self.test.clips[index] for index in self.small_probes]
            )
        with _noting_errors("Accuracy against time could not be measured", run):
            run.early_hits, run.early_clips = self._early_hits(model), len(self.small_probes)
        if self.fold == 0 and model.is_spiking:
            with _noting_errors("Spikes could not be measured", run):
                spikes = model.spikes(self.test.clips[self.small_probes[0]])
                run.raster = {layer: _subsampled_raster(*spikes[layer]) for layer in spikes}
                run.raster_label = str(self.test.labels[self.small_probes[0]])

    def _early_hits(self, model: Classifier) -> list[int]:
        hits = np.zeros(len(self.times_us), int)
        for indices, batch in self._probe_batches():
            for column, time_us in enumerate(self.times_us):
                labels = model.predict(
                    [_truncated(clip, time_us, self.times_us[-1]) for clip in batch]
                )
                hits[column] += np.sum(labels == self.test.labels[indices])
        return hits.tolist()

    def _probe_batches(self) -> Iterator[tuple[list[int], list[Events]]]:
        indices, batch = [], []
        for index in self.small_probes:
            indices.append(index)
            batch.append(self.test.clips[index].events())
            if sum(map(len, batch)) > _PROBE_BATCH_EVENTS or index == self.small_probes[-1]:
                yield indices, batch
                indices, batch = [], []


def _timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = perf_counter()
    return call(*arguments), perf_counter() - start


def _truncated(clip: Events, time_us: int, median_us: int) -> Events:
    """Keep the events of the first `time_us`, in a span of the median clip's duration.

    A shorter span would slow the motion for a model that spreads its frames over the span, and the
    clip's own duration could leak its class.
    """
    seen = clip.between(clip.start_us, clip.start_us + time_us)
    return seen.between(clip.start_us, clip.start_us + median_us)


def _latency(model: Classifier, clips: Sequence[Clip]) -> float:
    """The median time from one clip's events, in memory, to its label."""
    # Warm up on a separate clip, since a model may cache the clips that it has seen.
    model.predict([clips[-1].events()])
    seconds: list[float] = []
    for clip in clips[:-1][:_LATENCY_CLIPS] or clips:
        seconds.append(_timed(model.predict, [clip.events()])[1])
        if sum(seconds) > _LATENCY_SECONDS:
            break
    return float(np.median(seconds))


def _subsampled_raster(times_us: np.ndarray, neurons: np.ndarray) -> Raster:
    """Keep all spikes of evenly spaced active neurons, few enough to plot."""
    firing = np.unique(neurons)
    stride = max(-(-len(neurons) // _RASTER_SPIKES_PER_LAYER), 1)
    shown = np.isin(neurons, firing[::stride])
    return {
        "spikes": len(neurons),
        "times_us": times_us[shown].tolist(),
        "neurons": neurons[shown].tolist(),
    }


@contextmanager
def _noting_errors(failure: str, run: Run) -> Iterator[None]:
    """Turn an error into a note, so that the run keeps its accuracy."""
    try:
        yield
    except Exception as error:
        run.notes.append(f"{failure}: {error}")
