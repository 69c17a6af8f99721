"""What a run measures besides its accuracy: costs, latency, robustness, and views of its inside."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from spiking.analysis.pictures import png_uri, tiled
from spiking.encoders import evenly_chosen
from spiking.evaluate.records import CONFIDENCES, Mistake, Raster, Run, VoltageSample
from spiking.evaluate.survey import sample_image, scan
from spiking.events import Clip, Events
from spiking.models import Classifier
from spiking.models.insight import Trace
from spiking.transforms.disturbances import DISTURBANCES

_LATENCY_CLIPS = 20
_LATENCY_SECONDS = 2
_PROBE_BATCH_EVENTS = 5_000_000
_RASTER_SPIKES_PER_LAYER = 1500
_TRACED_NEURONS = 3
_MISTAKE_SIDE = 96


class Probes(NamedTuple):
    """The indices of the test clips on which costs are measured. With none, nothing is.

    Those that are `small` fit in memory, and give the latency, the robustness and the accuracy at
    `times_us`. `mistakes` is the most wrong clips to draw.
    """

    indices: Sequence[int]
    small: Sequence[int]
    times_us: Sequence[int]
    mistakes: int


def measure(
    model: Classifier,
    run: Run,
    clips: Sequence[Clip],
    labels: np.ndarray,
    wrong: np.ndarray,
    probes: Probes,
    repeat: int,
) -> None:
    """Add the measurements to `run`. Only the first seed gives pictures."""
    if not probes.indices:
        return
    with noting_errors("Costs could not be measured", run):
        run.costs = asdict(model.costs([clips[index] for index in probes.indices]))
    if not model.takes_events:  # it reads paired frames instead
        return
    if repeat == 0:
        shown = wrong[evenly_chosen(len(wrong), min(len(wrong), probes.mistakes))].tolist()
        run.mistakes = [_mistake(index, clips[index], model) for index in shown]
    if not probes.small:
        run.notes.append("The clips are too large to measure latency or accuracy against time.")
        return
    small, truth = [clips[index] for index in probes.small], labels[probes.small]
    with noting_errors("Latency could not be measured", run):
        run.latency_seconds = _latency(model, small)
    with noting_errors("Accuracy against time could not be measured", run):
        cuts = [partial(_truncated, time, probes.times_us[-1]) for time in probes.times_us]
        is_right, confidences = _answers(model, small, truth, cuts)
        run.early_hits, run.early_clips = is_right.sum(1).tolist(), len(small)
        run.decisions = [_decided(is_right, confidences >= one, probes) for one in CONFIDENCES]
    with noting_errors("Robustness could not be measured", run):
        clean_hits = len(small) - int(np.isin(probes.small, wrong).sum())
        run.disturbed_hits = _disturbed_hits(model, small, truth, clean_hits)
    if run.fold == repeat == 0:
        with noting_errors("Spikes could not be measured", run):
            _look_inside(model, run, small[0], str(truth[0]))


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = perf_counter()
    return call(*arguments), perf_counter() - start


@contextmanager
def noting_errors(failure: str, run: Run) -> Iterator[None]:
    """Turn an error into a note, so that the run keeps its accuracy."""
    try:
        yield
    except Exception as error:
        run.notes.append(f"{failure}: {error}")


def _answers(
    model: Classifier,
    clips: Sequence[Clip],
    truth: np.ndarray,
    changes: Sequence[Callable[[Events], Events]],
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each `(change, clip)` answer is right, and its calibrated confidence."""
    evidence, batch = np.zeros((len(changes), len(clips), len(model.classes_))), []
    for end, clip in enumerate(clips, 1):
        batch.append(clip.events())  # each is read once
        if sum(map(len, batch)) > _PROBE_BATCH_EVENTS or end == len(clips):
            for rows, change in zip(evidence, changes, strict=True):
                rows[end - len(batch) : end] = model.evidence(model.preprocess(map(change, batch)))
            batch = []
    confidences = model.calibration_.probabilities(evidence).max(-1)
    return model.labels_from(evidence).astype(str) == truth, confidences


def _decided(is_right: np.ndarray, is_sure: np.ndarray, probes: Probes) -> tuple[int, int]:
    """The right answers and the summed time, if a clip's first sure answer counts, or its last."""
    first = np.where(is_sure.any(0), is_sure.argmax(0), -1)
    return int(is_right[first, range(len(first))].sum()), int(np.take(probes.times_us, first).sum())


def _disturbed_hits(
    model: Classifier, clips: Sequence[Clip], truth: np.ndarray, clean_hits: int
) -> dict[str, list[tuple[float, int]]]:
    """The right answers at each strength. Every model gets the same noise."""
    cases = [(name, one) for name, kind in DISTURBANCES.items() for one in kind.strengths]

    def disturbed(name: str, strength: float, random: Any, events: Events) -> Events:
        return DISTURBANCES[name].apply(events.on_sensor(model.input_sensor_), strength, random)

    changes = [partial(disturbed, *case, np.random.default_rng(0)) for case in cases]
    found = {name: [(kind.neutral, clean_hits)] for name, kind in DISTURBANCES.items()}
    is_right, _ = _answers(model, clips, truth, changes)
    for (name, strength), hits in zip(cases, is_right.sum(1).tolist(), strict=True):
        found[name].append((strength, hits))
    return {name: sorted(points) for name, points in found.items()}


def _truncated(time_us: int, median_us: int, clip: Events) -> Events:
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
        seconds.append(timed(model.predict, [clip.events()])[1])
        if sum(seconds) > _LATENCY_SECONDS:
            break
    return float(np.median(seconds))


def _mistake(index: int, clip: Clip, model: Classifier) -> Mistake:
    picture = sample_image(clip, scan(clip), model.input_sensor_, _MISTAKE_SIDE)
    return {"clip": index, "picture": picture}


def _look_inside(model: Classifier, run: Run, clip: Clip, label: str) -> None:
    run.raster_label = label
    run.pictures = {title: png_uri(tiled(one)) for title, one in model.pictures(clip).items()}
    if model.is_spiking:
        run.raster = {name: _subsampled_raster(*one) for name, one in model.spikes(clip).items()}
        run.voltages = {name: _sampled_trace(one) for name, one in model.voltages(clip).items()}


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


def _sampled_trace(trace: Trace) -> VoltageSample:
    """A few of the neurons that fire, from a quiet one to a busy one."""
    counts = trace.spikes.sum(0)
    ranked = np.lexsort((trace.voltages.max(0), counts))[-max(int((counts > 0).sum()), 1) :]
    shown = ranked[evenly_chosen(len(ranked), min(len(ranked), _TRACED_NEURONS))]
    return {
        "times_us": trace.times_us.tolist(),
        "voltages": trace.voltages[:, shown].T.astype(float).round(3).tolist(),
        "spikes": trace.spikes[:, shown].T.tolist(),
    }
