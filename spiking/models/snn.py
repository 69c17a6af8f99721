"""Convolutional LIF networks, trained with surrogate gradients."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from spiking import nn
from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import MAX_COUNT, CountEncoder
from spiking.models.layout import (
    AUGMENTATION,
    DEEP_FOR_SPIKES,
    plan_input_and_layers,
)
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
from spiking.planning.plan import USUAL
from spiking.planning.scales import USUAL_STEPS
from spiking.planning.timing import plan_timing
from spiking.utils.lazy import LazyModule

if TYPE_CHECKING:
    from torch import Tensor

    from spiking.models import snn_layers
    from spiking.nn import normalise
else:
    snn_layers = LazyModule("spiking.models.snn_layers")
    normalise = LazyModule("spiking.nn.normalise")

_USUAL = {"learning_rate": 0.02, "voters": 8, "logit_scale": 15.0}
_TRAINING = "decay", "surrogate_width", "weight_decay", "rate_gradient", "muon_rate", "batch_size"
_FOR_PICTURES = {"surrogate_width": 2.0, "rate_gradient": True, "rate_penalty": 0.5}
_PICTURE_DECAY, _SUM_SCALE, _POOLED_PENALTY = 0.3, 1.0, 4.0
_FINER_VOTE = {"voters": 16, "logit_scale": 25.0}
_DEEP_RATE, _DEEP_WIDTH, _SHORT_DECAY = 0.006, 3.0, 0.2
_FLAT_PENALTY = 0.3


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
        "lif", "cuba", "alif", "adlif", "resonate", "graded", "graded-relu", "iaf", "sigma-delta",
        "izhikevich", or your own. A class whose `__init__` takes `channels` gets their number.
    decay : float, optional
        The fraction of its voltage that a neuron keeps from step to step.
    learn_decay : bool, optional
        Whether each layer learns its own decay. By default it does if there is a memory.
    surrogate, surrogate_width
        The shape of the surrogate gradient, and its width as a multiple of the usual one.
    rate_gradient : bool, optional
        Whether convolutions pass back one gradient for all steps. See `spiking.nn.Conv2d`.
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
        snn_layers.neurons_of(self)(1)  # a wrong setting is refused before the trials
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

    def build_network(self) -> "nn.Layer":
        return snn_layers.snn_network(self)

    def training_context(self, batch: "Tensor") -> AbstractContextManager[None]:
        return normalise.normalised_weights(
            self.network_, as_sequence(batch), self.pretrained is not None
        )

    def stored_parameters(self) -> dict[str, Any]:
        return snn_layers.with_stored_neuron(self)


# On busy scenes voltages spread widely, and a narrow surrogate passes down mostly noise.
DEEP_SNN = partial(
    SNN,
    **DEEP_FOR_SPIKES,
    surrogate_width=4.0,
    rate_gradient=True,
    rate_penalty=0.25,
    voters=0,
    logit_scale=2.0,
)
# Graded spikes have no upper limit, so only a batch norm holds the scale of the logits.
GRADED_SNN = partial(DEEP_SNN, neuron="graded-relu", batch_norm=True, rate_penalty=0.1)
# Speck takes every event as it comes, and has no leak, no delays and little memory on a core.
SPECK_SNN = partial(
    SNN,
    neuron="iaf",
    region="sensor",
    memory=0,
    side=40,
    ceiling=MAX_COUNT,
    compress=False,
    channels=(32, 32, 64, 64),
    strides=(2, 2, 1, 1),
    pool=2,
    global_pool=False,
    voters=1,
    logit_scale=2.0,
    rate_penalty=0.1,
)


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

    def build_network(self) -> "nn.Layer":
        return snn_layers.vgg_network(self)

    def stored_parameters(self) -> dict[str, Any]:
        return snn_layers.with_stored_neuron(self)
