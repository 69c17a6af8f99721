"""Any torch module as a model, with the same input and training loop as `snn` and `cnn`."""

import inspect
from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.interop import foreign
from spiking.interop.norse import from_norse
from spiking.interop.snntorch import from_snntorch
from spiking.models.base import Spikes
from spiking.models.file import State
from spiking.models.parameters import Count, Positive, Region, Steps
from spiking.models.readouts import SoftmaxReadout, SpikeReadout
from spiking.models.torch_classifier import TorchClassifier, layer_name
from spiking.nn import Network
from spiking.nn.operations import fires, watching_spikes

_AXES = {
    "step": "(batch, channel, height, width), once for each step",
    "time_first": "(time, batch, channel, height, width)",
    "batch_first": "(batch, time, channel, height, width)",
    "stacked": "(batch, time * channel, height, width)",
}


class ModuleAdapter(nn.Module):
    """From a batch to logits: the mean over time of each class's outputs from `layers`, scaled."""

    logit_scale: Tensor

    def __init__(self, module: nn.Module, layout: foreign.Layout, classes: int) -> None:
        super().__init__()
        self.layers, self.layout, self.classes = foreign.copy_of(module), layout, classes
        self.register_buffer("logit_scale", torch.tensor(1.0))
        for layer in foreign.firing_layers(self.layers):
            layer.gives_spikes = True  # type: ignore[assignment]
        later_parameters = list(inspect.signature(module.forward).parameters)[1:]
        self._takes_state = any("state" in name for name in later_parameters[:1])
        ends_in_readout = isinstance(module, nn.Sequential) and foreign.voltage_readout(module)
        self._output_index = -1 if ends_in_readout else 0
        self._reset = foreign.StateReset(self.layers)

    def dry_run(self, batch: Tensor) -> Tensor:
        """Run once, which makes any lazy layers and shows where the module keeps its state."""
        with torch.no_grad():
            outputs = self.eval()._outputs(batch)
        self._reset.find_state()
        self._reset.restore(batch.device)
        return outputs

    def forward(self, batch: Tensor) -> Tensor:
        self._reset.restore(batch.device)
        try:
            outputs = self._outputs(batch)
        finally:
            self._reset.restore(batch.device)
        return self.logit_scale * outputs.float().unflatten(2, (self.classes, -1)).mean((1, 3))

    def _outputs(self, batch: Tensor) -> Tensor:
        """From `(batch, height, width, time, channel)` to `(batch, time or 1, output)`."""
        x = batch.permute(0, 3, 4, 1, 2).contiguous()
        if self.layout == "step":
            outputs, state = [], None
            for step in x.transpose(0, 1).contiguous():
                result = self.layers(step) if state is None else self.layers(step, state)
                outputs.append(self._first(result))
                if self._takes_state and isinstance(result, tuple):
                    state = result[1]
            return torch.stack(outputs, 1)
        if self.layout == "stacked":
            return self._first(self.layers(x.flatten(1, 2)))[:, None]
        time_axis = int(self.layout == "batch_first")
        output = self._first(self.layers(x.movedim(1, time_axis).contiguous()))
        return output[:, None] if output.ndim == 2 else output.movedim(time_axis, 1)

    def _first(self, result: Any) -> Tensor:
        output: Tensor = result[self._output_index] if isinstance(result, tuple) else result
        return output


class WrappedModule(TorchClassifier):
    """A copy of any torch module, trained from its present weights on OFF and ON counts.

    The module's outputs fall into equal groups, one for each class in sorted order. It also takes
    the parameters of `TorchClassifier`.

    Parameters
    ----------
    module : torch.nn.Module
    layout : {"step", "time_first", "batch_first", "stacked"}, optional
        How the module takes its input: one step a call, all steps at once, or steps as channels.
        By default it is inferred from the module's layers.
    logit_scale : float, optional
        A class's logit is its mean output times this: by default 10 for spikes, and else 1.
    steps, step_us, side
        As for `spiking.models.snn.SNN`.

    Examples
    --------
    >>> spiking.model("torch", module=module, epochs=10).fit(data.recordings, data.labels)
    """

    module: nn.Module | None = None
    layout: foreign.Layout | None = None
    logit_scale: Positive | None = None
    steps: Steps = 8
    step_us: Count | None = None
    side: Count = 48
    region: Region | None = "sensor"  # the module is built for the sensor's size

    uses_cuda_graphs = False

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
        """The trained module as plain data, if it is a chain of layers that can be converted."""
        names = set().union(*map(foreign.class_names, self.module_.modules()))
        converters = {"snntorch": from_snntorch, "norse": from_norse}
        package = min({name.split(".")[0] for name in names} & converters.keys(), default="")
        convert = converters.get(package, Network.from_module)
        encoder = self.encoder_
        layers = convert(self.module_, encoder.shape, encoder.step_us, encoder.steps)
        return replace(layers, encoder=encoder)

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
        adapter = ModuleAdapter(self.module, layout, classes).to(self.torch_device)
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
        if outputs.ndim != 3 or len(outputs) != samples or outputs.shape[2] % classes:
            raise SpikingError(
                f"The module must give {classes} outputs, or a multiple, for each sample. For "
                f"{samples} samples over time it gave {tuple(outputs.shape)}. {given}"
            )
        if not any(parameter.requires_grad for parameter in adapter.parameters()):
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

    def set_state(self, state: State) -> None:
        try:
            super().set_state(state)
        except RuntimeError as error:
            raise SpikingError(
                f"This module is not built like the one that was saved. {error}"
            ) from error
