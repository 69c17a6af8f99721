"""Dividing a model between the host, which prepares input, and the chip."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hw.common.calibration import Calibration
from hw.common.merging import NO_DELAY
from hw.loihi.readout import with_spiking_readout
from hw.loihi.tempotron import THRESHOLD, SteppedTempotrons
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models import Classifier
from spiking.models.sfnn import SFNN
from spiking.nn import Network
from spiking.nn.parts import Delay
from spiking.training import Augmentation

_VOTE = "counting each class's output spikes over the clip: most wins, and none is no label"


@dataclass(frozen=True)
class Split:
    """`network` is for the chip, and `inputs` gives a clip's `(window, time, ...)` input to it.

    `calibration` is what the model kept of its training data, and `augmentation` how it varied it.
    """

    network: Network
    inputs: Callable[[Clip], np.ndarray]
    host_stages: list[str]
    calibration: dict[str, Calibration] = field(default_factory=dict)
    augmentation: Augmentation = field(default_factory=Augmentation)
    notes: list[str] = field(default_factory=list)

    def with_input_delay(self, delay: Delay) -> "Split":
        """List the first layer's delays as the last of the host's stages before the chip."""
        if delay == NO_DELAY:
            return self
        *before, vote = self.host_stages
        steps = ", ".join(map(str, delay.steps))
        stage = f"in run_network.py, copying the counts with delays of {steps} steps"
        return replace(self, host_stages=[*before, stage, vote])


def split_model(model: Classifier) -> Split:
    split = _split_sfnn(model) if isinstance(model, SFNN) else _split_network(model)
    settings = model.preprocessing_.settings()
    filters = [f"the filter {name}={value}" for name, value in settings.items()]
    return replace(split, host_stages=filters + split.host_stages)


def _split_network(model: Classifier) -> Split:
    if not (model.is_spiking and hasattr(model, "network")):
        raise SpikingError(
            f"A {type(model).__name__} model cannot run on Loihi. Deploy an snn, an sfnn, or a "
            "spiking network imported from snnTorch, Norse or NIR."
        )
    spiking: Any = model
    network = spiking.network()
    side, ceiling = network.encoder.downsample, network.encoder.ceiling
    stages = [
        f"counting OFF and ON events in {network.steps} steps of {network.step_us:,} µs, in blocks "
        f"of {side}×{side} pixels, up to {ceiling:,} each",
        _VOTE,
    ]
    if network.encoder.compress:
        stages.insert(1, "replacing each count n by 3√n, rounded")
    if network.encoder.lif:
        stages.insert(0, "the per-event LIF encoder, whose linear leak the chip's LIF lacks")
    calibration = {name: Calibration(peak) for name, peak in spiking.peak_drives_.items()}
    augmentation = spiking.make_recipe().augmentation
    network, notes = with_spiking_readout(network)
    return Split(network, spiking.inputs, stages, calibration, augmentation, notes)


def _split_sfnn(model: SFNN) -> Split:
    stepped = SteppedTempotrons(model.tempotrons_)
    stages = [
        "the motion detector, which chooses the slices",
        "S1, whose linear leak the chip's LIF lacks",
        "C1, which compares analogue responses",
        f"coding each slice's responses as spike times, in {stepped.steps} steps",
        _VOTE,
    ]
    notes = [
        "sfnn decides by peak voltages where firing neurons tie, and the chip gives only spikes. "
        f"So there the tempotrons fire at {THRESHOLD:g} of their threshold, and spikes are counted."
    ]
    if (kept := len(stepped.addresses)) < (inputs := model.tempotrons_.inputs):
        notes.append(
            f"C1 has {inputs:,} outputs, more than a core takes. The {kept:,} with the largest "
            "weights are kept."
        )
    return Split(
        stepped.network(), lambda clip: stepped.windows(model.patterns(clip)), stages, notes=notes
    )
