"""Calling a torch module from any library as a function from a batch to logits."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from spiking.interop import foreign


class ModuleAdapter(nn.Module):
    """From a batch to logits: the mean over time of each class's outputs from `layers`, scaled.

    The outputs fall into `group_count` equal groups, and `groups` has the one of each class.
    """

    logit_scale: Tensor
    group_count: int
    groups: list[int]

    def __init__(self, module: nn.Module, layout: foreign.Layout) -> None:
        super().__init__()
        self.layers, self.layout = foreign.copy_of(module), layout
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
        means = outputs.float().unflatten(2, (self.group_count, -1)).mean((1, 3))
        return self.logit_scale * means[:, self.groups]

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
