"""A trained frame CNN as a sigma-delta network, whose neurons send only their changes."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from baselines.cnn import CNN, OverTime
from spiking import nn
from spiking.analysis.profile import DataProfile
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models import LabelledClips
from spiking.models.base import Classifier, History
from spiking.models.borrowing import borrowed, is_fitted, opened, title_of
from spiking.models.file import SavedModel, State
from spiking.models.fine_tuning import fine_tune, pretrained_model
from spiking.models.parameters import Positive
from spiking.models.readouts import SpikeReadout, as_sequence
from spiking.models.torch_classifier import TorchClassifier
from spiking.nn.normalise import peak_drives
from spiking.nn.stage import Stage
from spiking.planning import Choice
from spiking.planning.preprocessing import NO_PLANNED_STEPS
from spiking.transforms.preprocessing import FILTER_DEFAULTS, Preprocessing

# After batch norm, activations are about 1.
_THRESHOLDS = 0.4, 0.28, 0.2, 0.14, 0.1, 0.07, 0.05, 0.035, 0.025
_OUTPUT_THRESHOLD = 0.02
_CALIBRATION_CLIPS, _MOVED_PROBABILITY = 64, 0.02


class SigmaDeltaCNN(TorchClassifier):
    """A `cnn` whose ReLUs become sigma-delta neurons, with no further training.

    At each step its outputs add up to the CNN's logits for the events so far. The parameters of
    `TorchClassifier` go to the CNN, if that is trained here.

    Parameters
    ----------
    source : str, path or Classifier
        "cnn", "cnn-deep", or such a model or its file. An untrained one is first trained.
    threshold : float, optional
        The least change that a neuron sends. By default it is the largest that moves at most 2% of
        the CNN's probability on training clips.
    """

    source: Any = "cnn"
    threshold: Positive | None = None

    planned = (*Classifier.planned, "threshold")
    borrowing = ("source", *TorchClassifier.borrowing)
    is_spiking = True

    def make_preprocessing(self, clips: Sequence[Clip]) -> Preprocessing:
        own = super().make_preprocessing(clips)
        if self.pretrained is not None:
            return own
        source = opened(self.source)
        if not isinstance(source, CNN):
            raise SpikingError(
                f"The source {title_of(self.source)} is no frame CNN. Give cnn, cnn-deep, or the "
                "file of one of them."
            )
        if not is_fitted(source):
            return own
        for name, value in NO_PLANNED_STEPS.items():
            self.plan_.choose(name, value, "The filters are those of the trained CNN.")
        return source.preprocessing_.updated(**own.settings())

    def make_plan(self, profile: DataProfile) -> None:
        """The CNN makes its own."""

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History:
        names = {one.name for one in fields(TorchClassifier)} - {o.name for o in fields(Classifier)}
        settings = {
            n: getattr(self, n) for n in names if getattr(self, n) != getattr(type(self), n)
        }
        self.cnn_: Any
        lender = None
        if self.pretrained is not None:
            start = pretrained_model(self.pretrained)
            self.training_digests_ += start.training_digests_
            lender = fine_tune(getattr(start, "cnn_", start), **FILTER_DEFAULTS)
            del settings["pretrained"]
        self.cnn_, origin = borrowed(self, "source", training, settings, lender)
        if list(map(str, self.cnn_.classes_)) != list(map(str, self.classes_)):
            raise SpikingError(
                f"The source {title_of(self.source)} has the classes "
                f"{self.cnn_.classes_.tolist()}, but these clips have {self.classes_.tolist()}. "
                "Give its own training data."
            )
        self.plan_["source"] = Choice(title_of(self.source), f"It was trained {origin}.")
        self.plan_.update(self.cnn_.plan_ | self.plan_)
        self.encoder_ = replace(self.cnn_.encoder_, preprocessing=self.preprocessing_)
        clips = training.profile.sample(_CALIBRATION_CLIPS)
        self._calibrate(self.cnn_.as_batch(np.stack([self.encode(c).samples[0] for c in clips])))
        return list(self.cnn_.history_)

    def recover(self, training: LabelledClips) -> bool:
        return False

    def is_cut_short(self, training: LabelledClips) -> bool:
        return bool(self.cnn_.cut_short_)

    def likely_cause(self, training: LabelledClips) -> str:
        return Classifier.likely_cause(self, training)

    def notes(self) -> list[str]:
        source = self.plan_["source"]
        return [f"It is converted from {source.value}. {source.reason}", *super().notes()]

    def make_readout(self) -> SpikeReadout:
        return SpikeReadout(len(self.classes_), logit_scale=self.encoder_.steps)

    def get_state(self) -> State:
        source = self.cnn_.to_saved()._replace(training_digests=b"")
        own = {"cnn": source.document(), "offset": self.offset_, "peak_drives": self.peak_drives_}
        return State(source.state.arrays, own)

    def set_state(self, state: State) -> None:
        self.cnn_ = CNN.from_saved(SavedModel.of(state.metadata["cnn"], state.arrays), device="cpu")
        self.encoder_ = replace(self.cnn_.encoder_, preprocessing=self.preprocessing_)
        self.offset_, self.peak_drives_ = state.metadata["offset"], state.metadata["peak_drives"]
        self._convert(self.setting("threshold"))

    @torch.no_grad()
    def _calibrate(self, batch: Tensor) -> None:
        logits = self.cnn_.network_(batch)
        self.offset_ = logits.abs().max().item()
        inputs = as_sequence(batch).to(self.torch_device)
        for threshold in (self.threshold,) if self.threshold else _THRESHOLDS:
            self._convert(threshold)
            converted = self.network_(inputs)[0].sum(1).to(logits.device)
            moved = (converted.softmax(1) - logits.softmax(1)).abs().sum(1).mean().item() / 2
            if moved <= _MOVED_PROBABILITY:
                break
        self.plan_.choose("threshold", threshold, f"It moves {moved:.1%} of the CNN's probability.")
        self.peak_drives_ = peak_drives(self.network_, inputs)

    def _convert(self, threshold: float) -> None:
        shape = self.encoder_.steps, *self.encoder_.shape
        with torch.no_grad(), torch.random.fork_rng([]):
            layers = _sigma_delta_layers(self.cnn_.network_, shape, threshold, self.offset_)
        self.network_ = nn.Sequential(layers).to(self.torch_device).eval()


def _sigma_delta_layers(
    cnn: Any, shape: tuple[int, ...], threshold: float, offset: float
) -> OrderedDict[str, torch.nn.Module]:
    """Synapses are linear, so they turn changes into changes. `offset` keeps outputs above 0."""
    is_series = isinstance(cnn, OverTime)
    stacker, *modules = [*cnn.frames, *cnn.series] if is_series else cnn
    taps, stride = (cnn.taps, cnn.stride) if is_series else (shape[0], shape[0])
    layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
    if not stacker.sums:
        layers["delay"] = nn.Delay(range(min(taps + 1, shape[0])))
    count = 0
    for module, following in zip(modules, [*modules[1:], None], strict=True):
        if isinstance(module, torch.nn.AvgPool2d):
            layers["pool"] = nn.AvgPool2d(module.kernel_size)
        elif isinstance(module, torch.nn.Flatten):
            layers.setdefault("flatten", nn.Flatten())
        elif isinstance(module, torch.nn.Conv2d | torch.nn.Conv1d | torch.nn.Linear):
            count += 1
            weight, bias, delays = _folded(module, following, stride, shape[0])
            if count == 1 and not stacker.sums:
                weight = _on_counts(weight, taps, is_series, shape)
            elif len(delays) > 1:
                layers[f"delay{count}"] = nn.Delay(delays)
            layers[f"{'conv' if weight.ndim == 4 else 'dense'}{count}"] = _synapses(module, weight)
            if following is None:
                layers["output"] = nn.SigmaDelta(_OUTPUT_THRESHOLD, bias=bias + offset)
            else:
                layers[f"sigma_delta{count}"] = nn.SigmaDelta(threshold, bias=bias)
    return layers


def _folded(module: Any, norm: Any, stride: int, steps: int) -> tuple[Tensor, Tensor, range]:
    """The weights and bias with any norm folded in, and the delays of the weights' inputs."""
    if norm is None:  # the readout takes the mean of a window's frames
        delays = range(0, steps, stride)
        return module.weight.repeat(1, len(delays)) / len(delays), module.bias, delays
    weight, bias, *_ = Stage(module.weight, norm=norm).without_norm()
    assert weight is not None and bias is not None
    if weight.ndim == 4:
        return weight, bias, range(1)
    spacing = module.dilation[0] * stride
    delays = range(0, weight.shape[2] * spacing, spacing)
    return weight.flip(2).transpose(1, 2).flatten(1), bias, delays


def _on_counts(weight: Tensor, taps: int, is_series: bool, shape: tuple[int, ...]) -> Tensor:
    """Weights on a stack of `taps` steps, as weights on delayed counts that give its change."""
    by_tap = weight.reshape(len(weight), *((2, taps) if is_series else (taps, 2)), -1)
    by_delay = (by_tap.transpose(1, 2) if is_series else by_tap).flip(1)
    edge = torch.zeros_like(by_delay[:, :1])
    changes = by_delay.diff(dim=1, prepend=edge, append=edge)[:, : shape[0]]
    return changes.reshape(len(weight), -1, *weight.shape[2:])


def _synapses(module: Any, weight: Tensor) -> torch.nn.Module:
    outputs, inputs, *kernel = weight.shape
    layer: nn.Conv2d | nn.Linear = (
        nn.Conv2d(inputs, outputs, module.kernel_size, module.stride, module.padding, bias=False)
        if kernel
        else nn.Linear(inputs, outputs, bias=False)
    )
    layer.weight.data = nn.kernel_order(weight.detach().cpu())
    return layer
