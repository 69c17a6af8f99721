"""The base class of neuron layers, whose one step is traced for the kernels."""

import warnings
from collections.abc import Sequence
from functools import partial
from keyword import iskeyword
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.nn.backends import run_neurons
from spiking.nn.dynamics import Dynamics, Step, per_channel
from spiking.nn.layers import Layer
from spiking.nn.surrogates import Surrogate
from spiking.nn.symbolic.graph import Split, StepGraph, split
from spiking.nn.symbolic.interpreter import interpret
from spiking.nn.symbolic.program import OutputKind, Program, program_for
from spiking.nn.symbolic.recipes import Untraceable
from spiking.nn.symbolic.tape import Tape
from spiking.nn.symbolic.tracer import named_tensors, trace


class _Traced(NamedTuple):
    split: Split
    program: Program
    tape: Tape


_warned: WeakSet[type] = WeakSet()
_traces: "WeakKeyDictionary[Neuron, _Traced]" = WeakKeyDictionary()


class Neuron(Layer):
    """A layer of neurons, defined by one time step. Subclass it, and write `step`.

    The input is `(batch, time, channel, ...)`, with one neuron for each value of a step, and the
    output has the same shape. The state is a named tuple of `variables` and the firing `rate`.
    A parameter or a buffer has one value, or one for each channel.

    Parameters
    ----------
    surrogate : str or Surrogate, default="atan"
        The gradient of `fire`.

    Attributes
    ----------
    variables : tuple of str
        The names of the state variables, each of which starts at zero.
    gives_spikes : bool or None
        Whether the output is counted and penalised as spikes. By default it is if it passes through
        `fire`, a comparison or a rounding.

    Examples
    --------
    >>> class Adaptive(Neuron):
    ...     variables = ("v", "a")
    ...
    ...     def step(self, x, v, a):
    ...         v = 0.5 * v + x
    ...         spike = self.fire(v - (1 + 0.2 * a))
    ...         return spike, v * (1 - spike), 0.9 * a + spike
    """

    variables: tuple[str, ...] = ()
    gives_spikes: bool | None = None

    def __init__(self, surrogate: str | Surrogate = "atan") -> None:
        super().__init__()
        self.surrogate = Surrogate(surrogate) if isinstance(surrogate, str) else surrogate

    def step(self, x: Tensor, *state: Any, **_: Any) -> Any:
        """From one step's input and the state, each `(batch, channel, ...)`, to the output and the
        new state. Elementwise operations run in the kernels, and any other in plain torch.
        """
        raise NotImplementedError(f"{type(self).__name__} has to implement step.")

    def fire(self, excess: Tensor) -> Tensor:
        """1 where `excess` is above zero and else 0, with the surrogate's gradient."""
        return self.surrogate.spike(excess)

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        return run_neurons(self.dynamics(), x, state)

    def graph(self) -> StepGraph:
        """The step as data. It raises `Untraceable` if the kernels cannot run it."""
        return self._graph_and_tape()[0]

    def dynamics(self) -> Dynamics:
        """The step and the present values of its constants."""
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self._plain_dynamics()
        traced = _traces.get(self)
        # Our own steps read only their layer's attributes.
        is_ours = type(self).__module__.startswith("spiking.")
        if traced is None or not (is_ours or traced.tape.still_describes(self.step)):
            try:
                traced = _traces[self] = self._trace()
            except Untraceable as reason:
                warn = partial(_warn_once, type(self), str(reason))
                return self._plain_dynamics()._replace(warn=warn)
        (_, constants, scalars), program, _ = traced
        values = tuple(interpret(constants, self._flat_tensor))
        return Dynamics(
            tuple(self.variables), program.kind, self._step_for, program, values, scalars
        )

    def tensor_at(self, path: str) -> Any:
        """The parameter or buffer with a name such as "decay.logit"."""
        return attrgetter(path)(self)

    def __setattr__(self, name: str, value: Any) -> None:
        _traces.pop(self, None)
        super().__setattr__(name, value)

    def _plain_dynamics(self) -> Dynamics:
        kind: OutputKind = "analog" if self.gives_spikes is False else "spikes"
        return Dynamics(tuple(self.variables), kind, self._step_for)

    def _graph_and_tape(self) -> tuple[StepGraph, Tape]:
        names = self.variables
        if isinstance(names, str) or len(set(names)) < len(names) or not all(map(_is_name, names)):
            raise SpikingError(
                f"The variables of {type(self).__name__} must be a tuple of different names other "
                f"than 'rate', such as ('v',) or ('v', 'a'), not {names!r}."
            )
        return trace(self, self.step, len(names))

    def _trace(self) -> _Traced:
        (graph, tape), kind = self._graph_and_tape(), "analog"
        if graph.output_is_discrete if self.gives_spikes is None else self.gives_spikes:
            kind = "spikes" if graph.output_is_never_negative else "signed"
        parts = split(graph)
        return _Traced(parts, program_for(parts.core, kind), tape)

    def _flat_tensor(self, _: str, path: str) -> Tensor:
        tensor: Tensor = self.tensor_at(path)
        tensor = tensor if tensor.is_floating_point() else tensor.float()
        return tensor if tensor.ndim == 1 else tensor.reshape(-1)

    def _step_for(self, shape: Sequence[int]) -> Step:
        if any(_needs_reshaping(tensor, shape) for _, tensor in named_tensors(self)):
            return _reshaped(self, shape).step
        return self.step


def _is_name(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name) and name[0] != "_" and name != "rate"


def _needs_reshaping(tensor: Tensor, shape: Sequence[int]) -> bool:
    is_per_channel = 1 < tensor.numel() == shape[1] == max(tensor.shape)
    return is_per_channel and tensor.shape != (shape[1], *[1] * (len(shape) - 2))


def _reshaped(value: Any, shape: Sequence[int]) -> Any:
    """A stand-in for a module, whose per-channel tensors broadcast over a step of `shape`."""
    if isinstance(value, Tensor):
        return per_channel(value, shape) if _needs_reshaping(value, shape) else value
    if not isinstance(value, nn.Module):
        return value
    stand_in = object.__new__(type(value))
    for name, item in vars(value).items():
        if name in ("_parameters", "_buffers", "_modules"):
            vars(stand_in)[name] = {key: _reshaped(one, shape) for key, one in item.items()}
        else:
            vars(stand_in)[name] = _reshaped(item, shape)
    return stand_in


def _warn_once(kind: type, reason: str) -> None:
    if kind not in _warned:
        _warned.add(kind)
        warnings.warn(
            f"The step of {kind.__name__} uses {reason}, which the kernels do not have, so it runs "
            "in plain torch. The results are the same, but it is slower.",
            stacklevel=2,
        )
