"""Running a model's network in torch, with the interface of a `KernelForm`."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from spiking.models.inspection import head_inputs
from spiking.models.readouts import Readout
from spiking.nn.runtime import KernelStepper
from spiking.nn.steppers import ModuleStepper, stepper_for
from spiking.training.contention import share_busy_cores


class ModuleForm:
    """The `network_` of a `TorchClassifier`, as it is at each call."""

    def __init__(self, model: Any) -> None:
        self._model = model

    @cached_property
    def readout(self) -> Readout:
        readout: Readout = self._model.make_readout()
        return readout

    @torch.inference_mode()
    def scores(self, samples: np.ndarray) -> np.ndarray:
        share_busy_cores()
        scores = self.readout.scores(self._model.network_, self._model.as_batch(samples))
        return np.asarray(scores.cpu())

    @torch.inference_mode()
    def features(self, samples: np.ndarray) -> np.ndarray:
        batch = self._model.network_input(self._model.as_batch(samples))
        return head_inputs(self._model.network_, batch).sum(0)

    def stepper(self, input_shape: tuple[int, ...]) -> KernelStepper | ModuleStepper:
        return stepper_for(self._model.network_, input_shape)
