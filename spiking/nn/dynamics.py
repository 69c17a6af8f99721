"""A neuron layer's state, and its step through time in plain torch."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spiking.errors import SpikingError
from spiking.nn.symbolic.interpreter import interpret
from spiking.nn.symbolic.program import OutputKind, Program
from spiking.nn.symbolic.tracer import checked_results

Step = Callable[..., Any]


class NeuronState(NamedTuple):
    """The state that a layer of leaky neurons carries from one call to the next.

    A neuron with other `variables` has a named tuple of those instead, followed by `rate`.

    Attributes
    ----------
    voltage : Tensor of shape (batch, channel, ...)
        The membrane potential after the last step and its reset, in the units of the threshold.
    current : Tensor of shape (batch, channel, ...) or None
        The synaptic current, for current-based neurons.
    rate : Tensor of shape (batch,) or None
        The mean size of the output per neuron and time step, during the call that returned this
        state. It is None for neurons that never fire.
    """

    voltage: Tensor
    current: Tensor | None = None
    rate: Tensor | None = None


class RecurrentState(NamedTuple):
    """The neurons' state, and their last output, of shape `(batch, 1, ...)`."""

    neurons: Any
    output: Tensor


class Dynamics(NamedTuple):
    """A neuron layer as it is during one call.

    `step_for` takes the shape of a step and gives the step in torch. A kernel runs `program` on
    `constants`, each of shape `(1,)` or `(channel,)`, and `scalars`. If the step cannot be traced,
    there is no program, and `warn` says why.
    """

    variables: tuple[str, ...]
    kind: OutputKind
    step_for: Callable[[Sequence[int]], Step]
    program: Program | None = None
    constants: tuple[Tensor, ...] = ()
    scalars: tuple[float, ...] = ()
    warn: Callable[[], None] | None = None

    def with_constants(self, constants: Sequence[Tensor]) -> "Dynamics":
        """The program itself as the step, on other tensors."""
        return self._replace(step_for=partial(_program_step, self, constants))

    def values_in(self, state: Any, shape: tuple[int, ...]) -> list[Tensor | None]:
        """The variables of a state for steps of `shape`. None stands for zeros."""
        if state is None:
            return [None] * len(self.variables)
        if missing := [name for name in self.variables if not hasattr(state, name)]:
            raise SpikingError(f"This state has no {missing[0]}, so it is another layer's.")
        values = [getattr(state, name) for name in self.variables]
        for value in values:
            if value is not None:
                check_state_shape(value, shape)
        return values

    def state_of(self, values: Iterable[Tensor | None], rate: Tensor | None) -> Any:
        return _state(self.variables, *values, None if self.kind == "analog" else rate)


def run_steps(
    drive: Tensor, state: Any, dynamics: Dynamics, feedback: Callable[[Tensor], Tensor] | None
) -> tuple[Tensor, Any]:
    """Run `(batch, time, channel, ...)` input. With `feedback`, the state is a `RecurrentState`."""
    shape, output = drive[:, 0].shape, torch.zeros_like(drive[:, 0])
    if feedback is not None and state is not None:
        state, output = state[0], state[1][:, 0]
        check_state_shape(output, shape)
    given = dynamics.values_in(state, shape)
    # A step may change its state in place.
    values = [torch.zeros_like(output) if one is None else one.clone() for one in given]
    step, outputs = dynamics.step_for(shape), []
    for now in drive.unbind(1):
        results = step(now if feedback is None else now + feedback(output), *values)
        output, *values = (_like(now, one) for one in checked_results(results, len(values)))
        outputs.append(output)
    stacked, rate = torch.stack(outputs, 1), None
    if dynamics.kind != "analog":
        sizes = (
            stacked.abs() if dynamics.kind == "signed" else stacked.where(stacked >= 0, -stacked)
        )
        rate = sizes.flatten(1).mean(1)
    state = dynamics.state_of(values, rate)
    return stacked, state if feedback is None else RecurrentState(state, output[:, None])


def per_channel(tensor: Tensor, step_shape: Sequence[int]) -> Tensor:
    """One value for each channel, shaped to broadcast over a `(batch, channel, ...)` step."""
    return tensor.reshape(-1, *[1] * (len(step_shape) - 2))


def check_state_shape(state: Tensor, shape: tuple[int, ...]) -> None:
    if state.shape != shape:
        raise SpikingError(
            f"This state is for input of shape {tuple(state.shape)}, not {tuple(shape)}. "
            "Pass no state to start a new batch from rest."
        )


def _like(drive: Tensor, result: Tensor) -> Tensor:
    result = result if result.is_floating_point() else result.to(drive.dtype)
    return result if result.shape == drive.shape else result.to(drive.device).expand(drive.shape)


def _program_step(dynamics: Any, constants: Sequence[Tensor], shape: Sequence[int]) -> Step:
    fixed = {
        "constant": [per_channel(constant, shape) for constant in constants],
        "scalar": torch.tensor(dynamics.scalars),
    }

    def step(x: Tensor, *state: Tensor) -> list[Tensor]:
        leaves: dict[str, Any] = fixed | {"input": [x], "state": state}
        return interpret(dynamics.program.graph, lambda kind, index: leaves[kind][index])

    return step


def _state(variables: tuple[str, ...], *values: Any) -> Any:
    if variables in (("voltage",), ("voltage", "current")):
        return NeuronState(*values[:-1], rate=values[-1])  # type: ignore[misc]
    return _state_type(variables)(*values)


@cache
def _state_type(variables: tuple[str, ...]) -> Any:
    make: Any = namedtuple
    kind = make("NeuronState", [*variables, "rate"])
    kind.__reduce__ = lambda state: (_state, (variables, *state))
    return kind
