"""SPA: segmented probability-maximisation learning on Gabor spikes (Liu et al. 2020)."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated

import numpy as np

from spiking.errors import SpikingError
from spiking.models.base import Costs, Labelled
from spiking.models.clips import SizedClip
from spiking.models.features import (
    FeatureClassifier,
    Features,
    Survey,
    pooling_for,
    power_of_two,
    random_weights,
)
from spiking.models.parameters import Count, Positive, Range, Seed
from spiking.models.spa.decision import DecisionLayer
from spiking.models.spa.gabor_spikes import GaborSpikes, GaborState
from spiking.models.streams import Follower
from spiking.models.streams.event_driven import DecisionSpikes
from spiking.utils.progress import track

_SIDE = 32
_LOWEST_THRESHOLD = 0.5
_MOST_SPIKES_PER_CLIP = 4000
_CALIBRATION_CLIPS = 24


@dataclass(eq=False, repr=False)
class SPA(FeatureClassifier[GaborSpikes]):
    """Gabor maps that spike, and `copies` of a class layer that learn from their voltage peaks.

    The class is the one whose neurons fire most. Left as None, `tau_us` (the decision layer's) is
    a quarter of a clip, `feature_tau_us` a quarter of that, `downsample` leaves about 32x32
    pixels, and `threshold` is the lowest power of two at which a clip gives at most 4,000 spikes.
    """

    is_spiking = True
    extractor_type = GaborSpikes

    epochs: Count = 10
    learning_rate: Positive = 0.003
    copies: Annotated[int, Range(1, 100)] = 10
    initial_deviation: Positive = 0.01
    tau_us: Count | None = None
    feature_tau_us: Count | None = None
    threshold: Positive | None = None
    downsample: Count | None = None
    seed: Seed = 0

    def _adapt(self, survey: Survey) -> GaborSpikes:
        tau_us = self.tau_us or 5_000 * power_of_two(survey.duration_us / 20_000)
        layer = GaborSpikes(
            *survey.sensor[:2],
            downsample=self.downsample or pooling_for(survey.sensor, _SIDE),
            tau_us=self.feature_tau_us or max(tau_us // 4, 1),
            threshold=self.threshold or 1.0,
        )
        return layer if self.threshold else _calibrated(layer, survey)

    def _learn(self, features: list[Features], training: Labelled) -> Iterator[dict[str, float]]:
        if not any(len(found["addresses"]) for found in features):
            raise SpikingError("No training clip makes a Gabor map spike. Lower spa.threshold.")
        random = np.random.default_rng(self.seed)
        shape = self.copies, len(self.classes_), self.extractor_.outputs
        weights = random_weights(random, shape, self.initial_deviation)
        self.layer_ = DecisionLayer(weights, self.tau_us or 4 * self.extractor_.tau_us)
        trains = self.layer_.prepare([(f["addresses"], f["times_us"]) for f in features])
        for _ in track(range(self.epochs), "Training spa"):
            order = random.permutation(len(features))
            loss, accuracy = self.layer_.train(trains, training.targets, self.learning_rate, order)
            yield {"loss": loss, "accuracy": accuracy}

    def _judge(self, features: list[Features]) -> np.ndarray:
        evidence = np.zeros((len(features), len(self.classes_)))
        for row, found in zip(evidence, features, strict=True):
            state = self.layer_.push(found["addresses"], found["times_us"])
            row[:] = self._votes(state.counts, state.peaks)
        return evidence

    def _votes(self, counts: np.ndarray, peaks: np.ndarray) -> np.ndarray:
        """Each class's spikes. Peak voltages, worth less than one, break ties and silence."""
        return counts.sum(axis=0) + np.minimum(peaks, 1).mean(axis=0) / 2

    def _follower(self) -> Follower:
        return DecisionSpikes(self)

    def _costs(self, clips: Sequence[SizedClip]) -> Costs:
        spikes, events = 0, 0
        for batch in self._batches(clips):
            spikes += sum(len(features["addresses"]) for features in batch)
            events += sum(int(features["events"]) for features in batch)
        neurons = self.copies * len(self.classes_)
        return Costs(
            parameters=neurons * self.extractor_.outputs,
            accumulates=spikes * neurons / len(clips),
            multiply_accumulates=events * self.extractor_.taps / len(clips),
        )

    def _spikes(self, clip: SizedClip) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        features = self.extractor_(clip)
        return {"C1": (features["times_us"], features["addresses"])}

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.layer_.weights, "tau_us": np.array(self.layer_.tau_us)}

    def _adopt(self, arrays: dict[str, np.ndarray]) -> None:
        self.layer_ = DecisionLayer(arrays["weights"], float(arrays["tau_us"]))


class _SpikeCount(GaborSpikes):
    def finish(self, state: GaborState) -> Features:
        return {"count": np.array(sum(len(addresses) for addresses, _ in state.spikes))}


def _calibrated(layer: GaborSpikes, survey: Survey) -> GaborSpikes:
    sample = survey.clips[:: -(-len(survey.clips) // _CALIBRATION_CLIPS)]

    def is_sparse(threshold: float) -> bool:
        counter = replace(_SpikeCount(**asdict(layer)), threshold=threshold)
        counts = [found["count"] for found in counter.each(sample)]
        return bool(np.mean(counts) <= _MOST_SPIKES_PER_CLIP)

    # The search starts near the answer, because a threshold far too low makes a flood of spikes.
    events_per_cell = survey.events * layer.tau_us / survey.duration_us / np.prod(layer.cells)
    threshold = 2.0 * power_of_two(events_per_cell)
    if is_sparse(threshold):
        while threshold > _LOWEST_THRESHOLD and is_sparse(threshold / 2):
            threshold /= 2
    else:
        while not is_sparse(threshold := 2 * threshold):
            pass
    return replace(layer, threshold=threshold)
