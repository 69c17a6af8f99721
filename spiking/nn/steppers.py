"""Running spiking layers on one sample, one step at a time."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from spiking.nn.freezing import frozen
from spiking.nn.operations import watching_spikes
from spiking.nn.runtime import KernelStepper


class ModuleStepper:
    """Calls a module with its explicit state. It takes any layers, recurrent ones included."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self.reset()

    def reset(self) -> None:
        self._state = None

    @torch.inference_mode()
    def step(self, counts: np.ndarray) -> np.ndarray:
        """The last layer's output for one step of input."""
        self._latest = torch.from_numpy(counts).float()[None, None], self._state
        output, self._state = self._module(*self._latest)
        return output.numpy().ravel()

    def head_input(self) -> None:
        """It is not known here, since a hook would make every step slow."""

    @torch.inference_mode()
    def firing(self) -> dict[str, np.ndarray]:
        """Neurons are in row, column, channel order. Hooks are slow, so this repeats the step."""
        fired: dict[str, np.ndarray] = {}

        def record(name: str, spikes: Tensor) -> None:
            fired[name] = spikes[0, 0].movedim(0, -1).numpy().ravel() != 0

        with watching_spikes(self._module, record):
            self._module(*self._latest)
        return fired


def stepper_for(module: nn.Module, input_shape: tuple[int, ...]) -> KernelStepper | ModuleStepper:
    """The fastest stepper for a CPU copy of `module`, which takes steps of `input_shape`.

    For a single step, going through torch takes several times as long as the kernel itself.
    """
    if network := frozen(module, input_shape):
        return KernelStepper(network, input_shape)
    return ModuleStepper(deepcopy(module).cpu().eval())
