"""The whole SFNN as a classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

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
    pooled,
    pooling_for,
    power_of_two,
    random_weights,
    score_parts,
    sum_by_clip,
)
from spiking.models.labelled import LabelledClips
from spiking.models.parameters import Count, Fraction, NonNegative, Positive, Seed
from spiking.models.sfnn.c1 import compete
from spiking.models.sfnn.coding import Patterns, first_spike_times
from spiking.models.sfnn.moving import moved
from spiking.models.sfnn.slicer import Slicer
from spiking.models.sfnn.stream import SliceVotes
from spiking.models.sfnn.tempotron import Tempotrons
from spiking.planning.augmentation import plan_augmentation
from spiking.planning.plan import USUAL
from spiking.streaming import StreamState
from spiking.streaming.state import step_for
from spiking.training import Augmentation

# "paper" has CIFAR10-DVS's tau and learning rate, and Zhao's MNIST-DVS settings for the rest.
PRESETS: dict[str, dict[str, Any]] = {
    "adaptive": {
        "spikes_per_slice": 300,
        "scaling": "slice",
        "tau": 0.4,
        "learning_rate": 0.005,
        "initial_deviation": 0.01,
        "epochs": 8,
    },
    "paper": {
        "downsample": 1,
        "forgetting": 10.0,
        "search_us": 30_000,
        "spikes_per_slice": 100,
        "scaling": "training",
        "tau": 0.02,
        "learning_rate": 0.1,
        "initial_deviation": 0.1,
        "epochs": 10,
    },
}
_SIDE = 48
_SHIFT, _ZOOM, _AUGMENTED_EPOCHS = 0.08, 0.25, 24
_SEARCHES_PER_CLIP = 16
_FORGOTTEN_PER_EVENT = 0.25
_DETECTOR_FRACTION = 0.3
_PATIENCE_EPOCHS = 10


class SFNN(FeatureClassifier):
    """Gabor features read at a motion detector's peaks, and tempotrons that vote.

    A slice's class is the one with most firing neurons, with ties and silence decided by peak
    voltage. A clip's class is the vote of its slices.

    A parameter left as None comes from `preset`, or from the training clips.

    Parameters
    ----------
    preset : {"adaptive", "paper"}
    downsample : int, optional
        Pixels pooled along each side. The adaptive preset leaves about 48x48 cells.
    forgetting : float, optional
        S1's linear decay per second. The adaptive preset takes a quarter of a cell's event rate.
    c1_threshold : float
        The weakest response that competes in C1.
    detector_tau_us, search_us : int
        The motion detector's time constant, and how far it searches on each side of a peak.
    spikes_per_slice : int, optional
    scaling : {"slice", "training"}, optional
        Whose strongest response spikes at time 0: each slice's, or the training set's.
    neurons_per_class : int
    tau : float, optional
        The tempotrons' time constant, on a window of 1.
    learning_rate, initial_deviation, epochs, seed
        The tempotrons' training.
    shift, zoom : float, optional
        In each epoch, every slice is moved and scaled at random by up to this fraction. The
        adaptive preset does so as far as that keeps the label.
    """

    is_spiking = True
    extractor_type = Slicer

    preset: Literal["adaptive", "paper"] = "adaptive"
    downsample: Count | None = None
    forgetting: NonNegative | None = None
    c1_threshold: NonNegative = 0.2
    detector_tau_us: Count = 20_000
    search_us: Count | None = None
    spikes_per_slice: Count | None = None
    scaling: Literal["slice", "training"] | None = None
    neurons_per_class: Annotated[int, Meta(ge=1, le=1000)] = 10
    tau: Positive | None = None
    learning_rate: Positive | None = None
    initial_deviation: Positive | None = None
    epochs: Count | None = None
    shift: Fraction | None = None
    zoom: Fraction | None = None
    seed: Seed = 0

    planned = (*FeatureClassifier.planned, "shift", "zoom", "epochs")
    score_parts = score_parts

    def patterns(self, clip: Clip) -> Patterns:
        """The spikes that the tempotrons get from `clip`: a pattern for each slice."""
        prepared = self.preprocess([clip])[0]
        return self._patterns([self.extractor_(prepared)])[0]

    def _setting(self, name: str, adapted: Any = None) -> Any:
        given = self.setting(name)
        return PRESETS[self.preset].get(name, adapted) if given is None else given

    def make_plan(self, profile: DataProfile) -> None:
        super().make_plan(profile)
        # In only a few epochs, augmentation costs more accuracy than it gains.
        has_time = self.epochs is None or self.epochs >= _AUGMENTED_EPOCHS / 2
        if self.preset == "adaptive" and has_time and None in (self.shift, self.zoom):
            plan_augmentation(self.plan_, profile.clip_sample, Augmentation(_SHIFT, _ZOOM))
        if self.setting("shift") or self.setting("zoom"):
            self.plan_.choose("epochs", _AUGMENTED_EPOCHS, "Changed slices take longer to learn.")
        self.plan_.choose("epochs", PRESETS[self.preset]["epochs"], USUAL)

    def make_extractor(self, profile: DataProfile) -> Slicer:
        width, height = profile.sensor[:2]
        downsample = self._setting("downsample", pooling_for(profile.sensor, _SIDE))
        events_per_us = profile.median_events / profile.median_us
        cell_hz = 1e6 * events_per_us / (pooled(width, downsample) * pooled(height, downsample))
        search_us = self._setting("search_us", profile.median_us / _SEARCHES_PER_CLIP)
        forgetting = 2.0 ** round(np.log2(_FORGOTTEN_PER_EVENT * cell_hz))
        return self.extractor_type(
            width,
            height,
            search_events=power_of_two(search_us * events_per_us),
            downsample=downsample,
            forgetting=self._setting("forgetting", forgetting),
            detector_tau_us=self.detector_tau_us,
            c1_threshold=self.c1_threshold,
            spikes_per_slice=self._setting("spikes_per_slice"),
        )

    def learn_features(
        self, features: list[Features], training: LabelledClips
    ) -> Iterator[dict[str, float]]:
        responding = [found for found in features if len(found["responses"])]
        if not responding:
            raise SpikingError("No training clip has a C1 response. Lower sfnn.c1_threshold.")
        self.detector_threshold_ = _DETECTOR_FRACTION * min(f["voltages"].max() for f in responding)
        self.strongest_ = max(found["responses"].max() for found in responding)
        patterns, clip_indices = self._patterns(features)
        targets, neurons = (
            training.targets[clip_indices],
            len(self.classes_) * self.neurons_per_class,
        )
        should_fire = targets[:, None] == np.arange(neurons) // self.neurons_per_class

        random = np.random.default_rng(self.seed)
        shape = neurons, self.extractor_.outputs
        weights = random_weights(random, shape, self._setting("initial_deviation"))
        self.tempotrons_ = Tempotrons(weights, self._setting("tau"))
        prepared: Any = self.tempotrons_.prepare(patterns)
        shift, zoom = self.setting("shift", 0), self.setting("zoom", 0)
        rate = self._setting("learning_rate")
        lowest, stalled = np.inf, 0
        for epoch in range(epochs := self._setting("epochs")):
            order = random.permutation(len(targets))
            if shift or zoom:
                # Changed slices never stop causing errors, so the rate has to fall.
                rate = self._setting("learning_rate") * (1 - epoch / epochs)
                prepared = moved(patterns, self.extractor_.s1.cells, shift, zoom, random)
            peaks = self.tempotrons_.train(prepared, should_fire, rate, order)
            errors = float(((peaks >= 1) != should_fire).mean())
            hits = self._scores(peaks).argmax(axis=1) == targets
            yield {"loss": errors, "accuracy": float(hits.mean())}
            if errors == 0:
                return
            lowest, stalled = min(lowest, errors), 0 if errors < lowest else stalled + 1
            if stalled == _PATIENCE_EPOCHS:
                rate, stalled = rate / 2, 0

    def _kept(self, found: Features) -> np.ndarray:
        """Which of a clip's slices pass the detector's threshold and have a spike."""
        return (found["voltages"] >= self.detector_threshold_) & (found["lengths"] > 0)

    def _patterns(self, features: list[Features]) -> tuple[Patterns, np.ndarray]:
        """The kept slices' spikes, and the index of each slice's clip."""
        addresses, times, lengths = [], [], []
        for found in features:
            kept = self._kept(found)
            rows = np.repeat(kept, found["lengths"])
            responses, counts = found["responses"][rows], found["lengths"][kept]
            strongest = self.strongest_
            if self._setting("scaling") == "slice":
                strongest = np.repeat(responses[counts.cumsum() - counts], counts)
            addresses.append(found["addresses"][rows])
            times.append(first_spike_times(responses, strongest))
            lengths.append(counts)
        offsets = np.concatenate([[0], *lengths]).cumsum()
        clip_indices = np.repeat(np.arange(len(features)), list(map(len, lengths)))
        return Patterns(np.concatenate(addresses), np.concatenate(times), offsets), clip_indices

    def _scores(self, peaks: np.ndarray) -> np.ndarray:
        """`(slice, class)` firing neurons, plus less than one for their peak voltages."""
        by_class = peaks.reshape(-1, len(self.classes_), self.neurons_per_class)
        voltages = by_class.mean(axis=2, dtype=float)
        return (by_class >= 1).sum(axis=2) + voltages / (1 + voltages)

    def classify_features(self, features: list[Features]) -> np.ndarray:
        return sum_by_clip(*self.classify_parts(features), len(features))

    def classify_parts(self, features: list[Features]) -> tuple[np.ndarray, np.ndarray]:
        """`(slice, class)` evidence, and the index of each slice's clip."""
        patterns, clip_indices = self._patterns(features)
        scores = self._scores(self.tempotrons_.peaks(patterns))
        votes = (scores == scores.max(axis=1, keepdims=True)) & (scores > 0)
        # The scores are too small to outweigh a vote. They decide between equal numbers of votes.
        return votes + 1e-6 * scores / self.neurons_per_class, clip_indices

    def stream_state(self) -> StreamState:
        step_us = step_for(self.clip_stats_.median_us)
        return SliceVotes(self.extractor_, step_us, self.classify_features, self._firing)

    def _firing(self, found: Features) -> dict[str, np.ndarray]:
        patterns, _ = self._patterns([found])
        return {
            "C1": np.bincount(patterns.addresses, minlength=self.extractor_.outputs) > 0,
            "tempotrons": self.tempotrons_.peaks(patterns).max(axis=0, initial=0) >= 1,
        }

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        events = spikes = slices = 0
        for batch in self.feature_batches(clips):
            patterns, clip_indices = self._patterns(batch)
            events += sum(int(found["events"]) for found in batch)
            spikes, slices = spikes + len(patterns.times), slices + len(clip_indices)
        neurons, inputs = self.tempotrons_.neurons, self.tempotrons_.inputs
        additions = events * int(np.count_nonzero(self.extractor_.s1.filters))
        # Both kinds of neuron decay only when an input reaches them. A tempotron has two traces.
        deliveries = spikes * neurons
        layers = {
            "S1": LayerWork(additions, 0, additions, additions, events, spikes, input_bits=1),
            "tempotrons": LayerWork(
                deliveries, 0, deliveries, 2 * deliveries, spikes, input_bits=1
            ),
        }
        layers = {name: work.per(len(clips)) for name, work in layers.items()}
        firing_rate = spikes / max(slices * inputs, 1)
        costs = Costs.of_layers(neurons * inputs, layers)
        return replace(costs, spike_sparsity=1 - firing_rate, firing_rates={"C1": firing_rate})

    def record_pictures(self, clip: Clip) -> dict[str, np.ndarray]:
        """The maps at the detector's highest peak."""
        found, events = self.extractor_(clip), clip.events()
        if not len(found["voltages"]):
            return {}
        time_us = events.start_us + int(found["times_us"][found["voltages"].argmax()])
        s1 = self.extractor_.s1
        maps = s1.maps(s1.push(events.between(events.start_us, time_us + 1)), time_us)
        return {"S1 maps": maps, "C1 maps": compete(maps, threshold=self.c1_threshold)}

    def record_spikes(self, clip: Clip) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each spike is shown at its slice's time."""
        found = self.extractor_(clip)
        patterns, times_us = self._patterns([found])[0], found["times_us"][self._kept(found)]
        slices, neurons = np.nonzero(self.tempotrons_.peaks(patterns) >= 1)
        return {
            "C1": (np.repeat(times_us, np.diff(patterns.offsets)), patterns.addresses),
            "tempotrons": (times_us[slices], neurons),
        }

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {
            "weights": self.tempotrons_.weights,
            "detector_threshold": np.array(self.detector_threshold_),
            "strongest": np.array(self.strongest_),
            "tau": np.array(self.tempotrons_.tau),
        }

    def set_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.tempotrons_ = Tempotrons(arrays["weights"], float(arrays["tau"]))
        self.detector_threshold_ = float(arrays["detector_threshold"])
        self.strongest_ = arrays["strongest"][()]
