"""Calibrating a torch model's detector on clips that it has not learned from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from spiking.analysis.sample import stratified
from spiking.data.gaps import gap_clips
from spiking.data.splits import factorize, partitions
from spiking.encoders import evenly_chosen
from spiking.encoders.counts import Windows
from spiking.models.inspection import head_inputs
from spiking.models.labelled import LabelledClips
from spiking.streaming.calibration import Calibration, best_sharpness, novelty_limit

Samples = Sequence[np.ndarray]

# A tenth of the clips is withheld, if that leaves each class enough. More would add nothing.
_PARTS, _MAX_SHARE, _MAX_WITHHELD, _MIN_CLIPS_PER_CLASS = 10, 0.15, 200, 10
_WINDOWS_PER_CLASS, _MAX_GAPS, _CROSSED_PARTS = 48, 200, 4
_NOISE_WINDOWS, _MIN_UNLIKE_NOISE, _MAX_WIDENING = 12, 0.98, 1.3


def clips_to_withhold(training: LabelledClips) -> np.ndarray:
    """Their indices. They are whole subjects or recordings, where there are enough of those."""
    targets = training.targets
    if (counts := np.bincount(targets)).min() < _MIN_CLIPS_PER_CLASS:
        return np.arange(0)
    alone = np.arange(len(targets))
    for groups in (alone if training.groups is None else factorize(training.groups), alone):
        folds = next(partitions(groups, targets, min(_PARTS, groups.max() + 1), seed=0))
        for held in (fold.test for fold in folds):
            shares = np.bincount(targets[held], minlength=len(counts)) / counts
            if len(held) <= _MAX_SHARE * len(targets) and shares.max() <= 2 * _MAX_SHARE:
                return held[stratified(targets[held], _MAX_WITHHELD)]
    return np.arange(0)


def held_out_values(
    model: Any, learned: Samples, learned_targets: np.ndarray, held: Samples, targets: np.ndarray
) -> dict[str, float]:
    """The fields of a `Calibration` that need windows which the network has not learned."""
    subspaces = _subspaces(model, *_described(model, learned, learned_targets))
    novelties = list(map(subspaces.novelty, _features(model, held), targets))
    evidence = model.evidence_from(Windows(sample[None]) for sample in held)
    sharpness = best_sharpness(evidence, targets)
    return {"sharpness": sharpness, "max_novelty": novelty_limit(novelties), "held_out": len(held)}


def calibration_of(
    model: Any, training: LabelledClips, samples: Samples, targets: np.ndarray, values: Any
) -> Calibration:
    """The trained network's, with the `values` from held-out windows, if there were any."""
    gaps = gap_clips(training.profile.originals, model.clip_stats_.median_us, _MAX_GAPS)
    encoded = (model.encode(model.preprocessing_(gap)) for gap in gaps)
    background = [sample for one in encoded for sample in one.samples if sample.any()]
    features, targets = _described(model, samples, targets)
    noise = _features(model, _as_noise(samples))
    own = _crossed_novelties(model, features, targets)
    # The held-out windows are few, and met a network that has changed since.
    limit = novelty_limit(own.tolist())
    limit = float(np.clip(values.get("max_novelty", 0), limit, _MAX_WIDENING * limit))
    others = _features(model, background) if background else features[:0]
    # Where the classes themselves look like noise, as rates do, noise is no background.
    with_noise = _subspaces(model, features, targets, np.concatenate([others, noise]))
    if np.mean(own < list(map(with_noise.background_novelty, features))) >= _MIN_UNLIKE_NOISE:
        return replace(with_noise, **values | {"max_novelty": limit})
    return replace(_subspaces(model, features, targets, others), **values | {"max_novelty": limit})


def _as_noise(samples: Samples) -> Samples:
    """Some windows, each with its counts shuffled over time and place."""
    random, chosen = np.random.default_rng(0), evenly_chosen(len(samples), _NOISE_WINDOWS)
    return [random.permuted(samples[at]) for at in chosen]


def _crossed_novelties(model: Any, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each window's, outside the subspace of the other parts of its class."""
    parts, novelties = np.zeros(len(targets), int), np.zeros(len(targets))
    for own in (targets == index for index in np.unique(targets)):
        parts[own] = np.arange(own.sum()) * _CROSSED_PARTS // own.sum()
    for held in (parts == part for part in np.unique(parts)):
        subspaces = _subspaces(model, features[~held], targets[~held])
        novelties[held] = list(map(subspaces.novelty, features[held], targets[held]))
    return novelties


def _described(model: Any, samples: Samples, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features and the targets of enough windows of each class."""
    rows = np.sort(stratified(targets, _WINDOWS_PER_CLASS * len(model.classes_)))
    return _features(model, [samples[row] for row in rows]), targets[rows]


def _subspaces(
    model: Any, features: np.ndarray, targets: np.ndarray, background: np.ndarray | None = None
) -> Calibration:
    by_class = [features[targets == index] for index in range(len(model.classes_))]
    return Calibration.of(by_class, features[:0] if background is None else background)


@torch.no_grad()
def _features(model: Any, samples: Samples) -> np.ndarray:
    batches = (samples[at : at + model.batch] for at in range(0, len(samples), model.batch))
    inputs = (model.network_input(model.as_batch(np.stack(batch))) for batch in batches)
    return np.concatenate([head_inputs(model.network_, one) for one in inputs])
