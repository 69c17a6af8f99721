"""Any torch module as a model, with the same input and training loop as `snn` and `cnn`."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import MAX_COUNT, CountEncoder
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.interop import foreign
from spiking.interop.adapter import ModuleAdapter
from spiking.interop.converting import carried_by
from spiking.interop.norse import from_norse
from spiking.interop.pretrained import (
    Epochs,
    adopt_weights,
    classes_by_output,
    on_top_of,
)
from spiking.interop.snntorch import from_snntorch
from spiking.interop.spikingjelly import from_spikingjelly
from spiking.models import LabelledClips
from spiking.models.base import History, Spikes
from spiking.models.estimator import check_is_fitted
from spiking.models.file import State
from spiking.models.inspection import layer_name
from spiking.models.parameters import Ceiling, Count, Positive, Region, Steps
from spiking.models.readouts import SoftmaxReadout, SpikeReadout
from spiking.models.torch_classifier import TorchClassifier
from spiking.nn import Network
from spiking.nn.operations import fires, watching_spikes
from spiking.nn.transfer import resize_head
from spiking.planning.plan import USUAL
from spiking.planning.preprocessing import NO_PLANNED_STEPS
from spiking.planning.scales import USUAL_SIDE, USUAL_STEPS, pooling_to, window_us
from spiking.transforms.preprocessing import Preprocessing

_UNCHANGED_INPUT = "The module is not trained here, so its input stays as it is."
_AXES = {
    "step": "(batch, channel, height, width), once for each step",
    "time_first": "(time, batch, channel, height, width)",
    "batch_first": "(batch, time, channel, height, width)",
    "stacked": "(batch, time * channel, height, width)",
}


class WrappedModule(TorchClassifier):
    """A copy of any torch module, trained from its present weights on OFF and ON counts.

    With `epochs=0` it is left as it is, and so is its input. It also takes the parameters of
    `TorchClassifier`.

    Parameters
    ----------
    module : torch.nn.Module
    layout : {"step", "time_first", "batch_first", "stacked"}, optional
        How the module takes its input: one step a call, all steps at once, or steps as channels.
        By default it is inferred from the module's layers.
    logit_scale : float, optional
        A class's logit is its mean output times this: by default 10 for spikes, and else 1.
    classes : tuple, optional
        The classes in the order of the outputs, which fall into equal, consecutive groups. By
        default they are `classes_` or, with `epochs=0`, found as the "network" model finds them.
    steps, step_us, side, ceiling : int, optional
        As for `spiking.models.snn.SNN`. By default 8 steps span a clip, and `side` is 48. With
        `epochs=0`, there is by default no pooling and no ceiling, and a module that we exported
        keeps its own encoder.

    Examples
    --------
    >>> spiking.model("torch", module=module, epochs=10).fit(data.recordings, data.labels)
    """

    module: nn.Module | None = None
    layout: foreign.Layout | None = None
    logit_scale: Positive | None = None
    steps: Steps | None = None
    step_us: Count | None = None
    side: Count | None = None
    classes: tuple[Any, ...] | None = None
    ceiling: Ceiling | None = None
    epochs: Epochs | None = None
    region: Region | None = "sensor"  # the module is built for the sensor's size

    uses_cuda_graphs = False
    can_calibrate = False  # its last layer may be called in any way

    @property
    def is_spiking(self) -> bool:  # type: ignore[override]
        if self.module is None:
            return False
        return any(map(fires, self.module.modules())) or bool(foreign.firing_layers(self.module))

    @property
    def module_(self) -> nn.Module:
        """The trained copy of `module`."""
        check_is_fitted(self)
        return self.network_.get_submodule("layers")

    def network(self) -> Network:
        """The trained module as plain data, if its layers can be converted."""
        names = set().union(*map(foreign.class_names, self.module_.modules()))
        converters = {
            "snntorch": from_snntorch,
            "norse": from_norse,
            "spikingjelly": from_spikingjelly,
        }
        package = min({name.split(".")[0] for name in names} & converters.keys(), default="")
        convert = converters.get(package, Network.from_module)
        encoder = self.encoder_
        layers = convert(self.module_, encoder.shape, encoder.step_us, encoder.steps)
        labels = {str(label): label for label in self.classes_.tolist()}
        classes = tuple(labels.get(name, name) for name in self.output_classes_)
        return replace(layers, encoder=encoder, classes=classes)

    def notes(self) -> list[str]:
        if self.epochs != 0:
            return super().notes()
        return [
            "It is a module that was trained elsewhere, whose earlier training data is unknown."
        ]

    def make_preprocessing(self, clips: Sequence[Clip]) -> Preprocessing:
        if self.epochs == 0:
            for name, value in NO_PLANNED_STEPS.items():
                self.plan_.choose(name, value, _UNCHANGED_INPUT)
        return on_top_of(self._own_encoder(), super().make_preprocessing(clips))

    def make_plan(self, profile: DataProfile) -> None:
        if self.epochs == 0:
            self.encoder_ = self.make_encoder(profile)
        else:
            super().make_plan(profile)

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History:
        is_kept = self.epochs == 0
        return (
            adopt_weights(self, self.encoder_) if is_kept else super().learn(training, validation)
        )

    def make_encoder(self, profile: DataProfile) -> Any:
        plan, own = self.plan_, self._own_encoder()
        if own is not None:
            given = {
                name: plan.value(name) for name in ("steps", "step_us", "ceiling") if name in plan
            }
            pooling = pooling_to(self.sensor_, self.side) if self.side else own.downsample
            return replace(own, preprocessing=self.preprocessing_, downsample=pooling, **given)
        steps = plan.choose("steps", USUAL_STEPS, USUAL)
        if self.epochs != 0:
            plan.choose("side", USUAL_SIDE, USUAL)
            return super().make_encoder(profile)
        spanning_us = math.ceil(window_us(profile.clip_sample.durations_us) / steps)
        reason = "The steps span a clip. Give step_us if the module was trained with another."
        return CountEncoder(
            self.preprocessing_,
            plan.choose("step_us", spanning_us, reason),
            steps,
            pooling_to(self.sensor_, plan.choose("side", max(self.sensor_[:2]), _UNCHANGED_INPUT)),
            self.ceiling or MAX_COUNT,
        )

    def __sklearn_clone__(self) -> Self:
        """Clones can share `module`, since `fit` never changes it."""
        return type(self)(**self.get_params(deep=False))

    def build_network(self) -> nn.Module:
        if self.module is None:
            raise SpikingError(
                "The 'torch' model needs its torch module, which a file never holds. In Python, "
                "use spiking.model('torch', module=...) or spiking.load(path, module=...)."
            )
        layout, classes = self.layout or foreign.default_layout(self.module), len(self.classes_)
        adapter = ModuleAdapter(self.module, layout).to(self.torch_device)
        if "outputs" in self.plan_:
            resize_head(adapter, self.plan_.value("outputs"))
        # A batch size that no other axis has shows a module that takes the axes in another order.
        (_, height, width), steps = self.encoder_.shape, self.encoder_.steps
        samples = min({3, 5, 7} - {steps, classes})
        trial = torch.randint(0, 2, (samples, height, width, steps, 2)).float()
        given = (
            f"With layout={layout!r} it gets {_AXES[layout]}: {steps} steps of 2 channels, "
            f"{height} high and {width} wide. Change the module, or set layout, steps or side."
        )
        try:
            outputs = adapter.dry_run(trial.to(self.torch_device))
        except Exception as error:
            raise SpikingError(f"The module failed on a trial batch: {error}. {given}") from error
        is_batch = outputs.ndim == 3 and len(outputs) == samples
        if is_batch and not hasattr(self, "output_classes_"):
            self.output_classes_: list[str] = self._named_outputs(outputs.shape[2])
        if not is_batch or outputs.shape[2] % (classes := len(self.output_classes_)):
            raise SpikingError(
                f"The module must give {classes} outputs, or a multiple, for each sample. For "
                f"{samples} samples over time it gave {tuple(outputs.shape)}. {given}"
            )
        adapter.group_count = classes
        adapter.groups = [self.output_classes_.index(str(label)) for label in self.classes_]
        if not any(one.requires_grad or self.epochs == 0 for one in adapter.parameters()):
            raise SpikingError("The module has no parameter to train.")
        are_spikes = self.is_spiking and ((outputs == 0) | (outputs == 1)).all()
        usual_scale = SpikeReadout.logit_scale if are_spikes else 1
        adapter.logit_scale.fill_(self.logit_scale or usual_scale)
        return adapter

    def make_readout(self) -> SoftmaxReadout:
        return SoftmaxReadout(abstains=True)

    def record_spikes(self, clip: Clip) -> Spikes:
        window_us = (window_steps := self.encoder_.steps) * self.encoder_.step_us
        calls: dict[str, list[Tensor]] = defaultdict(list)
        found: dict[str, list[np.ndarray]] = defaultdict(list)
        windows = self.encode(clip)
        for window, sample in zip(windows.indices, windows.samples, strict=True):
            with watching_spikes(self.network_, lambda name, out: calls[name].append(out)):
                torch.inference_mode()(self.network_)(self.as_batch(sample[None]))
            # With one sample, every layout is in order of time.
            for name, outputs in calls.items():
                is_whole = len(outputs) == 1 and self.network_.layout not in ("step", "stacked")
                by_step = torch.stack(outputs).reshape(
                    window_steps if is_whole else len(outputs), -1
                )
                steps, neurons = by_step.nonzero().cpu().numpy().T
                times_us = window * window_us + steps * window_us // len(by_step)
                found[layer_name(name)].append(np.stack([times_us, neurons]))
            calls.clear()
        return {name: tuple(np.concatenate(parts, 1)) for name, parts in found.items()}

    def get_state(self) -> State:
        arrays, metadata = super().get_state()
        return State(arrays, metadata | {"output_classes": self.output_classes_})

    def set_state(self, state: State) -> None:
        self.output_classes_ = state.metadata.get("output_classes", list(map(str, self.classes_)))
        try:
            super().set_state(state)
        except RuntimeError as error:
            raise SpikingError(
                f"This module is not built like the one that was saved. {error}"
            ) from error

    def _own_encoder(self) -> CountEncoder | None:
        return carried_by(self.module)[0] if self.epochs == 0 else None

    def _named_outputs(self, count: int) -> list[str]:
        if self.epochs != 0 and self.classes is None:
            return list(map(str, self.classes_))
        return classes_by_output(self, carried_by(self.module)[1], (count,))
