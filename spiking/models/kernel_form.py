"""The part of a model's file from which its spiking network runs without torch."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from spiking.models.file import KERNEL_FORM, State
from spiking.models.readouts import SpikeReadout
from spiking.nn.runtime import KernelNetwork, KernelStepper, Section


@dataclass(frozen=True)
class KernelForm:
    """A frozen network, and how its outputs become evidence."""

    network: KernelNetwork
    readout: SpikeReadout

    @classmethod
    def in_state(cls, state: State) -> "KernelForm | None":
        if (stored := state.metadata.get(KERNEL_FORM)) is None:
            return None
        network = KernelNetwork(msgspec.convert(stored["sections"], list[Section]), state.arrays)
        return cls(network, SpikeReadout(stored["classes"], stored["logit_scale"]))

    def added_to(self, state: State) -> State:
        """Weights that the state holds already are not stored twice."""
        names = {name: _name_in(state, name, one) for name, one in self.network.arrays.items()}
        sections = _renamed(msgspec.to_builtins(self.network.sections), names)
        readout = {"classes": self.readout.classes, "logit_scale": float(self.readout.logit_scale)}
        arrays = {names[name]: one for name, one in self.network.arrays.items()} | state.arrays
        return State(arrays, state.metadata | {KERNEL_FORM: {"sections": sections, **readout}})

    def scores(self, samples: np.ndarray) -> np.ndarray:
        """The outputs at each step, for `(batch, height, width, time, channel)` samples."""
        return self.network(samples.transpose(0, 3, 4, 1, 2))

    def features(self, samples: np.ndarray) -> np.ndarray:
        """What the last layer of weights gets, summed over all the samples' steps."""
        windows = samples.transpose(0, 3, 4, 1, 2)
        stepper = self.stepper(windows.shape[2:])
        head_input: Any = stepper.head_input()
        total = np.zeros_like(head_input)
        for window in windows:
            stepper.reset()
            for step in window:
                stepper.step(step)
                total += head_input
        return total.ravel()

    def stepper(self, input_shape: tuple[int, ...]) -> KernelStepper:
        return KernelStepper(self.network, input_shape)


def without_kernel_form(state: State) -> State:
    arrays = {
        name: one for name, one in state.arrays.items() if not name.startswith(f"{KERNEL_FORM}/")
    }
    return State(
        arrays, {key: value for key, value in state.metadata.items() if key != KERNEL_FORM}
    )


def _name_in(state: State, name: str, array: np.ndarray) -> str:
    same = (key for key, one in state.arrays.items() if np.array_equal(one, array))
    return next(same, f"{KERNEL_FORM}/{name}")


def _renamed(sections: Any, names: dict[str, str]) -> Any:
    for stage in (stage for section in sections for stage in section["stages"]):
        for key in ("weight", "feedback", "bias"):
            stage[key] = names.get(stage[key])
        if neurons := stage["neurons"]:
            neurons["constants"] = [names[name] for name in neurons["constants"]]
    return sections
