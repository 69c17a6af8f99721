"""Any torch module as a model, with the same input and training loop as `snn` and `cnn`."""

import inspect
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.interop import foreign
from spiking.interop.norse import from_norse
from spiking.interop.snntorch import from_snntorch
from spiking.models.clips import SizedClip
from spiking.models.counts import CountClassifier
from spiking.models.parameters import Positive
from spiking.models.spiking_classifier import SpikingClassifier
from spiking.models.torch_classifier import short_name
from spiking.nn import Network
from spiking.nn.operations import fires, watching_spikes

_AXES = {
    "step": "(batch, channel, height, width), once for each step",
    "time_first": "(time, batch, channel, height, width)",
    "batch_first": "(batch, time, channel, height, width)",
    "stacked": "(batch, time * channel, height, width)",
}


class Driver(nn.Module):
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
        self._output_place = -1 if ends_in_readout else 0
        self._rest = foreign.Rest(self.layers)

    def try_on(self, batch: Tensor) -> Tensor:
        """Run once, which makes any lazy layers and shows where the module keeps its state."""
        with torch.no_grad():
            outputs = self.eval()._outputs(batch)
        self._rest.find_state()
        self._rest.restore(batch.device)
        return outputs

    def forward(self, batch: Tensor) -> Tensor:
        self._rest.restore(batch.device)
        try:
            outputs = self._outputs(batch)
        finally:
            self._rest.restore(batch.device)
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
        output: Tensor = result[self._output_place] if isinstance(result, tuple) else result
        return output


@dataclass(kw_only=True, eq=False, repr=False)
class WrappedModule(CountClassifier):
    """A copy of `module`, trained from its present weights on OFF and ON counts.

    `layout` is how it takes them: one "step" a call, all steps "time_first" or "batch_first", or
    steps "stacked" as channels. By default its layers tell. Its outputs fall into equal groups, one
    for each class in sorted order. Their mean over time, times `logit_scale`, is the class's logit.
    The scale is by default `SpikingClassifier`'s if the outputs are spikes, and else 1.
    """

    module: nn.Module | None = None
    layout: foreign.Layout | None = None
    logit_scale: Positive | None = None

    _uses_graphs = False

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
        names = set().union(*map(foreign.lineage, self.module_.modules()))
        converters = {"snntorch": from_snntorch, "norse": from_norse}
        package = min({name.split(".")[0] for name in names} & converters.keys(), default="")
        convert = converters.get(package, Network.from_module)
        return convert(self.module_, (2, *self._input_size), self.adapted_["step_us"], self.steps)

    def __sklearn_clone__(self) -> Self:
        """Clones can share `module`, since `fit` never changes it."""
        return type(self)(**self.get_params(deep=False))

    def _build(self) -> nn.Module:
        if self.module is None:
            raise SpikingError(
                "The 'torch' model needs its torch module, which a file never holds. In Python, "
                "use spiking.model('torch', module=...) or spiking.load(path, module=...)."
            )
        layout, classes = self.layout or foreign.usual_layout(self.module), len(self.classes_)
        driver = Driver(self.module, layout, classes).to(self._device)
        # A batch size that no other axis has shows a module that takes the axes in another order.
        samples = min({3, 5, 7} - {self.steps, classes})
        trial = torch.randint(0, 2, (samples, *self._input_size, self.steps, 2)).float()
        height, width = self._input_size
        given = (
            f"With layout={layout!r} it gets {_AXES[layout]}: {self.steps} steps of 2 channels, "
            f"{height} high and {width} wide. Change the module, or set layout, steps or side."
        )
        try:
            outputs = driver.try_on(trial.to(self._device))
        except Exception as error:
            raise SpikingError(f"The module failed on a trial batch: {error}. {given}") from error
        if outputs.ndim != 3 or len(outputs) != samples or outputs.shape[2] % classes:
            raise SpikingError(
                f"The module must give {classes} outputs, or a multiple, for each sample. For "
                f"{samples} samples over time it gave {tuple(outputs.shape)}. {given}"
            )
        if not any(parameter.requires_grad for parameter in driver.parameters()):
            raise SpikingError("The module has no parameter to train.")
        are_spikes = self.is_spiking and ((outputs == 0) | (outputs == 1)).all()
        usual_scale = SpikingClassifier.logit_scale if are_spikes else 1
        driver.logit_scale.fill_(self.logit_scale or usual_scale)
        return driver

    def _scores(self, batch: Tensor) -> Tensor:
        """A network whose outputs all stay at zero has no answer."""
        logits = self.network_(batch)
        return logits.softmax(1) * logits.any(1, keepdim=True)

    def _spikes(self, clip: SizedClip) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        window_us = self.steps * self.adapted_["step_us"]
        calls: dict[str, list[Tensor]] = defaultdict(list)
        found: dict[str, list[np.ndarray]] = defaultdict(list)
        for window, sample in enumerate(self._windows(clip).samples):
            with watching_spikes(self.network_, lambda name, out: calls[name].append(out)):
                torch.inference_mode()(self.network_)(self._as_batch(sample[None]))
            # With one sample, every layout is in order of time.
            for name, outputs in calls.items():
                is_whole = len(outputs) == 1 and self.network_.layout not in ("step", "stacked")
                by_step = torch.stack(outputs).reshape(self.steps if is_whole else len(outputs), -1)
                steps, neurons = by_step.nonzero().cpu().numpy().T
                times_us = window * window_us + steps * window_us // len(by_step)
                found[short_name(name)].append(np.stack([times_us, neurons]))
            calls.clear()
        return {name: tuple(np.concatenate(parts, 1)) for name, parts in found.items()}

    def _restore(self, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> None:
        try:
            super()._restore(arrays, facts)
        except RuntimeError as error:
            raise SpikingError(
                f"This module is not built like the one that was saved. {error}"
            ) from error
