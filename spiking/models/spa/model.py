"""SPA: segmented probability-maximisation learning on Gabor spikes (Liu et al. 2020)."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from spiking.analysis.profile import DataProfile
from spiking.energy import LayerWork
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.base import Costs
from spiking.models.features import (
    FeatureClassifier,
    Features,
    pooling_for,
    power_of_two,
    random_weights,
)
from spiking.models.labelled import LabelledClips
from spiking.models.parameters import Count, Positive, Seed
from spiking.models.spa.decision import DecisionLayer
from spiking.models.spa.gabor_spikes import GaborSpikes, GaborState
from spiking.models.spa.stream import DecisionSpikes, class_votes
from spiking.streaming import StreamState
from spiking.streaming.state import step_for
from spiking.utils.parallel import parallel_map

_SIDE = 32
_LOWEST_THRESHOLD = 0.5
_MAX_SPIKES_PER_CLIP = 4000
_CALIBRATION_CLIPS = 24


class SPA(FeatureClassifier):
    """Gabor maps that spike, and `copies` of a class layer that learn from their voltage peaks.

    The class is the one whose neurons fire most. Left as None, `tau_us` (the decision layer's) is
    a quarter of a clip, `feature_tau_us` a quarter of that, `downsample` leaves about 32x32
    pixels, and `threshold` is the lowest power of two at which a clip gives at most 4,000 spikes.
    """

    is_spiking = True
    extractor_type = GaborSpikes

    epochs: Count = 10
    learning_rate: Positive = 0.003
    copies: Annotated[int, Meta(ge=1, le=100)] = 10
    initial_deviation: Positive = 0.01
    tau_us: Count | None = None
    feature_tau_us: Count | None = None
    threshold: Positive | None = None
    downsample: Count | None = None
    seed: Seed = 0

    def make_extractor(self, profile: DataProfile) -> GaborSpikes:
        tau_us = self.tau_us or 5_000 * power_of_two(profile.median_us / 20_000)
        layer = GaborSpikes(
            *profile.sensor[:2],
            downsample=self.downsample or pooling_for(profile.sensor, _SIDE),
            tau_us=self.feature_tau_us or max(tau_us // 4, 1),
            threshold=self.threshold or 1.0,
        )
        return layer if self.threshold else _calibrated(layer, profile)

    def learn_features(
        self, features: list[Features], training: LabelledClips
    ) -> Iterator[dict[str, float]]:
        if not any(len(found["addresses"]) for found in features):
            raise SpikingError("No training clip makes a Gabor map spike. Lower spa.threshold.")
        random = np.random.default_rng(self.seed)
        shape = self.copies, len(self.classes_), self.extractor_.outputs
        weights = random_weights(random, shape, self.initial_deviation)
        self.layer_ = DecisionLayer(weights, self.tau_us or 4 * self.extractor_.tau_us)
        trains = self.layer_.prepare([(f["addresses"], f["times_us"]) for f in features])
        for _ in range(self.epochs):
            order = random.permutation(len(features))
            loss, accuracy = self.layer_.train(trains, training.targets, self.learning_rate, order)
            yield {"loss": loss, "accuracy": accuracy}

    def classify_features(self, features: list[Features]) -> np.ndarray:
        evidence = np.zeros((len(features), len(self.classes_)))
        for row, found in zip(evidence, features, strict=True):
            state = self.layer_.push(found["addresses"], found["times_us"])
            row[:] = class_votes(state.counts, state.peaks)
        return evidence

    def stream_state(self) -> StreamState:
        return DecisionSpikes(self.extractor_, self.layer_, step_for(self.clip_stats_.median_us))

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        spikes, events = 0, 0
        for batch in self.feature_batches(clips):
            spikes += sum(len(features["addresses"]) for features in batch)
            events += sum(int(features["events"]) for features in batch)
        neurons = self.copies * len(self.classes_)
        # Both kinds of neuron decay only when an input reaches them.
        taps, deliveries = events * self.extractor_.taps, spikes * neurons
        layers = {
            "S1": LayerWork(0, taps, taps, taps, events, spikes),
            "decision": LayerWork(deliveries, 0, deliveries, deliveries, spikes, input_bits=1),
        }
        layers = {name: work.per(len(clips)) for name, work in layers.items()}
        return Costs.of_layers(neurons * self.extractor_.outputs, layers)

    def record_spikes(self, clip: Clip) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        features = self.extractor_(clip)
        return {"C1": (features["times_us"], features["addresses"])}

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.layer_.weights, "tau_us": np.array(self.layer_.tau_us)}

    def set_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.layer_ = DecisionLayer(arrays["weights"], float(arrays["tau_us"]))


class _SpikeCount(GaborSpikes):
    def finish(self, state: GaborState) -> Features:
        return {"count": np.array(sum(len(addresses) for addresses, _ in state.spikes))}


def _calibrated(layer: GaborSpikes, profile: DataProfile) -> GaborSpikes:
    sample = profile.sample(_CALIBRATION_CLIPS)

    def is_sparse(threshold: float) -> bool:
        counter = replace(_SpikeCount(**asdict(layer)), threshold=threshold)
        counts = [found["count"] for found in parallel_map(counter, sample)]
        return bool(np.mean(counts) <= _MAX_SPIKES_PER_CLIP)

    # The search starts near the answer, because a threshold far too low makes a flood of spikes.
    events_per_cell = (
        profile.median_events * layer.tau_us / profile.median_us / np.prod(layer.cells)
    )
    threshold = 2.0 * power_of_two(events_per_cell)
    if is_sparse(threshold):
        while threshold > _LOWEST_THRESHOLD and is_sparse(threshold / 2):
            threshold /= 2
    else:
        while not is_sparse(threshold := 2 * threshold):
            pass
    return replace(layer, threshold=threshold)
