"""Convolutional LIF networks, trained with surrogate gradients."""

import math
from collections import OrderedDict
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from spiking import nn
from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import CountEncoder
from spiking.encoders.lif import THRESHOLD
from spiking.models.layout import (
    AUGMENTATION,
    DEEP_FOR_SPIKES,
    Layout,
    plan_input_and_layers,
)
from spiking.models.neurons import NeuronChoice
from spiking.models.parameters import (
    Ceiling,
    Count,
    Counts,
    Fraction,
    Memory,
    NonNegative,
    Positive,
    Steps,
    Whole,
)
from spiking.models.readouts import as_sequence
from spiking.models.torch_classifier import TorchClassifier
from spiking.nn.normalise import normalised_weights
from spiking.planning.plan import USUAL
from spiking.planning.scales import USUAL_STEPS
from spiking.planning.timing import plan_timing
from spiking.training import Recipe

_USUAL = {"learning_rate": 0.02, "voters": 8, "logit_scale": 15.0}
_TRAINING = "decay", "surrogate_width", "weight_decay", "rate_gradient", "muon_rate", "batch_size"
_FOR_PICTURES = {"surrogate_width": 2.0, "rate_gradient": True, "rate_penalty": 0.5}
_PICTURE_DECAY, _SUM_SCALE, _POOLED_PENALTY = 0.3, 1.0, 4.0
_FINER_VOTE = {"voters": 16, "logit_scale": 25.0}
_DEEP_RATE, _DEEP_WIDTH, _SHORT_DECAY = 0.006, 3.0, 0.2
_MOVING_DROPOUT, _FLAT_DROPOUT, _FLAT_PENALTY = 0.1, 0.2, 0.3


class SNN(TorchClassifier):
    """Strided convolutions and dense layers, by default of LIF neurons that reset to zero.

    The class with the largest output wins. There are no biases, so no events means no
    spikes, no work and no label. It also takes the parameters of `TorchClassifier`. Those left as
    None are chosen from the training clips, and `plan_` says why.

    Parameters
    ----------
    steps, step_us : int, optional
        The number of time steps in a window, and their length.
    memory : int, optional
        About how many steps back the network sees, through synaptic delays. 0 gives no delays.
    side : int, optional
        Pixels are pooled until no side exceeds this.
    ceiling : int, optional
        The largest count in the input.
    compress : bool, optional
        Whether the network gets the counts' square roots, so that faint edges weigh more.
    first_kernel : int, optional
        The side of the first convolution's kernel, by default 5. The others are 3.
    channels, strides : tuple of int, optional
        For each convolution. One stride stands for all.
    dense : tuple of int, optional
        The widths of the hidden dense layers, which hold the delays.
    pool : int, optional
        The last convolution is averaged over squares of this side.
    global_pool : bool, optional
        Whether the last convolution is averaged over the picture, so that places do not matter.
    batch_norm : bool
        Whether a batch norm follows the last convolution. Exports fold it into weights and a bias.
    voters : int, optional
        The number of spiking output neurons per class. With 0, a class's score is a weighted sum
        of the last layer's spikes.
    neuron : str or subclass of spiking.nn.Neuron
        "lif", "cuba", "alif", "adlif", "resonate", "graded", "graded-relu", "sigma-delta",
        "izhikevich", or your own. A class whose `__init__` takes `channels` gets their number.
    decay : float, optional
        The fraction of its voltage that a neuron keeps from step to step.
    learn_decay : bool, optional
        Whether each layer learns its own decay. By default it does if there is a memory.
    surrogate, surrogate_width
        The shape of the surrogate gradient, and its width as a multiple of the usual one.
    rate_gradient : bool, optional
        Whether convolutions pass back one gradient for all steps. See `spiking.nn.Conv2d`.
    early_steps : int, optional
        For the first three quarters of the training, a sample is only this many of its steps, which
        is quicker. It suits still pictures, and is not used with a teacher, which needs them all.
    lif_encoder : {"stepped", "per-event"}, optional
        Puts NeuroIV's neuron at each pixel first. "stepped" is learned and runs on Loihi.
        "per-event" is the paper's own, and runs on the host.
    muon_rate : float, optional
        Above 0, the convolutions learn by Muon at this rate.
    logit_scale, tet, rate_penalty : float
        See `spiking.models.readouts.SpikeReadout`.
    """

    steps: Steps | None = None
    step_us: Count | None = None
    memory: Memory | None = None
    side: Count | None = None
    ceiling: Ceiling | None = None
    compress: bool | None = None
    first_kernel: Count | None = None
    channels: Counts | None = None
    strides: Counts | None = None
    dense: Counts | None = None
    pool: Count | None = None
    global_pool: bool | None = None
    batch_norm: bool = False
    voters: Whole | None = None
    neuron: Any = "lif"
    decay: Fraction | None = None
    learn_decay: bool | None = None
    surrogate: Literal["atan", "fast_sigmoid", "triangle", "boxcar", "sigmoid"] = "atan"
    surrogate_width: Positive | None = None
    rate_gradient: bool | None = None
    early_steps: Steps | None = None
    lif_encoder: Literal["stepped", "per-event"] | None = None
    learning_rate: Positive | None = None  # type: ignore[assignment]
    batch_size: Count | None = None  # type: ignore[assignment]
    muon_rate: Fraction | None = None
    weight_decay: NonNegative | None = None  # type: ignore[assignment]
    logit_scale: Positive | None = None
    tet: Fraction = 0.0
    rate_penalty: NonNegative | None = None

    planned = (*TorchClassifier.planned, *_USUAL, *_TRAINING, "rate_penalty")
    is_spiking = True
    default_samples = 60_000
    usual_augmentation = AUGMENTATION

    def make_encoder(self, profile: DataProfile) -> CountEncoder:
        _neurons(self)(1)  # a wrong setting is refused before the trials
        plan, is_lif = self.plan_, str(self.neuron).lower() == "lif"
        plan_timing(plan, profile.clip_sample)
        encoder = plan_input_and_layers(plan, profile, self.lif_encoder)
        if plan.value("channels") and plan.value("dense"):
            plan.choose("learning_rate", _DEEP_RATE, "Six layers of spikes need smaller updates.")
            plan.choose(
                "surrogate_width", _DEEP_WIDTH, "A narrow one passes mostly noise down six layers."
            )
        elif plan.value("memory"):
            if is_lif:
                plan.choose("decay", _SHORT_DECAY, "The delays hold the past.")
            for name, value in _FINER_VOTE.items():
                plan.choose(name, value, "Sparse input needs a finer vote.")
            plan.choose("rate_penalty", _FLAT_PENALTY, USUAL)
        # A LIF encoder drops the polarity, so only the timing of spikes is left to show motion.
        elif plan.value("channels") and not self.lif_encoder:
            plan.choose("voters", 0, "A sum of the last spikes is finer than a vote.")
            if is_lif and plan.value("steps") >= USUAL_STEPS:
                plan.choose("decay", _PICTURE_DECAY, "A longer memory would blur the picture.")
            if plan.value("global_pool"):
                reason = "A sum over the picture is clearer if few neurons fire."
                plan.choose("rate_penalty", _POOLED_PENALTY, reason)
            for name, value in _FOR_PICTURES.items():
                plan.choose(name, value, USUAL)
        if plan.value("voters") == 0:
            plan.choose("logit_scale", _SUM_SCALE, USUAL)
        for name, value in _USUAL.items():
            plan.choose(name, value, USUAL)
        return encoder

    def build_network(self) -> nn.Layer:
        layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
        shape = self.encoder_.shape
        if self.lif_encoder == "stepped":
            # A pooled pixel gathers many events, so the threshold starts in proportion to them.
            threshold = max(THRESHOLD, self.encoder_.ceiling / 4)
            layers["encoder"] = nn.SteppedLIFEncoder(self.encoder_.step_us, threshold, learn=True)
            shape = 1, *shape[1:]
        layout = Layout.of(self.setting)
        neurons = _neurons(self, learn_decay=layout.remembers, **self._given("decay"))
        if self.lif_encoder == "stepped" and layout.channels:  # Loihi delays only dense synapses
            layout = layout._replace(input_taps=1)
        if layout.remembers:
            layers["delay"] = nn.Delay(range(layout.input_taps))
        convolutions, features = layout.convolutions((layout.input_taps * shape[0], *shape[1:]))
        for index, convolution in enumerate(convolutions, 1):
            layers[f"conv{index}"] = synapses = nn.Conv2d(*convolution, bias=False)
            synapses.rate_gradient = index > 1 and self.setting("rate_gradient", False)
            if self.batch_norm and index == len(convolutions):
                layers["norm"] = nn.BatchNorm2d(convolution.outputs)
            layers[f"lif{index}"] = neurons(convolution.outputs)
        if (side := layout.pooled_block(shape[1:])) > 1:
            layers["pool"] = nn.AvgPool2d(side)
        layers["flatten"] = nn.Flatten()
        for index, (outputs, taps, spacing) in enumerate(layout.dense, len(convolutions) + 1):
            if taps > 1:
                layers[f"delay{index}"] = nn.Delay(range(0, taps * spacing, spacing))
            layers[f"dense{index}"] = nn.Linear(taps * features, outputs, bias=False)
            layers[f"lif{index}"], features = neurons(outputs), outputs
            layers[f"dropout{index}"] = nn.Dropout(
                _MOVING_DROPOUT if convolutions else _FLAT_DROPOUT
            )
        voters = len(self.classes_) * self.setting("voters")
        layers["dense"] = nn.Linear(features, voters or len(self.classes_), bias=False)
        layers["output"] = neurons(voters) if voters else nn.LeakyReadout(0.0)
        return nn.Sequential(layers)

    def make_recipe(self) -> Recipe:
        early_steps = self.early_steps if self.teacher is None else None
        return replace(super().make_recipe(), early_steps=early_steps)

    def training_context(self, batch: Tensor) -> AbstractContextManager[None]:
        return normalised_weights(self.network_, as_sequence(batch), self.pretrained is not None)

    def stored_parameters(self) -> dict[str, Any]:
        return _with_stored_neuron(self)


# On busy scenes voltages spread widely, and a narrow surrogate passes down mostly noise.
DEEP_SNN = partial(
    SNN,
    **DEEP_FOR_SPIKES | {"epochs": 110},
    early_steps=2,
    surrogate_width=4.0,
    rate_gradient=True,
    rate_penalty=0.4,
    voters=0,
    logit_scale=2.0,
)
# Graded spikes have no upper limit, so only a batch norm holds the scale of the logits.
GRADED_SNN = partial(DEEP_SNN, neuron="graded-relu", batch_norm=True, rate_penalty=0.1)


class VGGSNN(TorchClassifier):
    """VGGSNN (Deng et al. 2022): pairs of convolution, batch norm and LIF, each pair then pooled.

    The readout is a dense layer that does not spike. It is meant for a GPU. The parameters mean
    what they do for `SNN`.
    """

    steps: Steps = 10
    step_us: Count | None = None
    side: Count = 48
    channels: Counts = (64, 128, 256, 256, 512, 512, 512, 512)
    neuron: Any = "lif"
    learn_decay: bool | None = None
    epochs: Count | None = 100
    batch_size: Count = 64
    learning_rate: Positive = 1e-3
    mixing: Fraction = 0.5
    logit_scale: Positive = 1.0
    tet: Fraction = 1.0
    rate_penalty: NonNegative = 0.0

    is_spiking = True

    def make_encoder(self, profile: DataProfile) -> CountEncoder:
        """The input is padded, so that no pooling leaves out an edge."""
        return replace(super().make_encoder(profile), pad_to=2 ** (len(self.channels) // 2))

    def build_network(self) -> nn.Layer:
        layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
        channels, pixels = 2, math.prod(self.encoder_.shape[1:])
        for index, outputs in enumerate(self.channels, 1):
            layers[f"conv{index}"] = nn.Conv2d(channels, outputs, 3, padding=1)
            layers[f"norm{index}"] = nn.BatchNorm2d(outputs)
            layers[f"lif{index}"] = _neurons(self, surrogate="triangle")(outputs)
            channels = outputs
            if index % 2 == 0:
                layers[f"pool{index}"], pixels = nn.AvgPool2d(2), pixels // 4
        layers["flatten"] = nn.Flatten()
        layers["dense"] = nn.Linear(channels * pixels, len(self.classes_))
        return nn.Sequential(layers)

    def stored_parameters(self) -> dict[str, Any]:
        return _with_stored_neuron(self)


def _neurons(model: SNN | VGGSNN, **usual: Any) -> NeuronChoice:
    settings = model.get_params(deep=False)
    given = {
        name: settings[name] for name in ("decay", "learn_decay") if settings.get(name) is not None
    }
    shape, width = settings.get("surrogate", "atan"), model.setting("surrogate_width", 1)
    return NeuronChoice(model.neuron, given, usual, None if shape == "atan" else shape, width)


def _with_stored_neuron(model: SNN | VGGSNN) -> dict[str, Any]:
    layers = model.network_.children() if hasattr(model, "network_") else ()
    own = [one for one in layers if isinstance(one, nn.Neuron) and type(one) is not nn.LeakyReadout]
    neuron = _neurons(model).stored(own)
    return model.get_params(deep=False) | {"neuron": neuron}
