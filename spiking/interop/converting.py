"""What the converters share: constants by channel, input gains and loops."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from spiking.errors import SpikingError
from spiking.interop.wiring import consumers_of, refusal
from spiking.nn.network import Network, NetworkBuilder
from spiking.nn.parts import (
    Convolution,
    Delay,
    Dense,
    MaxPooling,
    Part,
    Pooling,
    Population,
    Sum,
    TracedPopulation,
)
from spiking.nn.surrogates import Surrogate

# Stands in for a decay or a leak of zero that has to be divided by. It is lost in float32 rounding.
VANISHING = 2.0**-30
_UNFOLDABLE = "a Scale must be above zero and follow weights that feed nothing else"


def checked(network: Any) -> Network:
    if not isinstance(network, Network):
        raise SpikingError(
            f"This takes a Network, not a {type(network).__name__}. A trained model's network() "
            "gives one, as do from_snntorch, from_nir and the other importers."
        )
    return network


def exportable(network: Any, library: str) -> Network:
    """The network, if its connections can be built and its neurons are leaky ones."""
    for name, part in checked(network).layers.items():
        if isinstance(part, TracedPopulation):
            raise refusal(
                name, f"its {part.definition.name} neurons cannot be written for {library}"
            )
    _check_connections(network)
    return checked(network)


def _check_connections(network: Network) -> None:
    if not network.is_chain:
        network.shapes()
        network.to_module()


def check_is_used_once(stateful: list[tuple[str, Any]]) -> None:
    """Refuse a layer that keeps its state inside and stands in two places."""
    firsts: dict[int, str] = {}
    for name, layer in stateful:
        if firsts.setdefault(id(layer), name) != name:
            raise refusal(
                name, "it is used twice, and so shares one state. Give each place its own"
            )


def carrying(module: Any, network: Network) -> Any:
    """An exported module carries these, and the importers take them up again."""
    module.count_encoder, module.output_classes = network.encoder, network.classes
    module.readout_peak = network.readout_peak
    return module


def carried_by(module: Any) -> list[Any]:
    names = "count_encoder", "output_classes", "readout_peak"
    return [getattr(module, name, None) for name in names]


def over_pixels(constant: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One value or one per channel, shaped to broadcast over a step of `shape`."""
    return np.reshape(constant, () if np.size(constant) == 1 else (-1, *[1] * (len(shape) - 1)))


def tensor_over_pixels(constant: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor(over_pixels(constant, shape), dtype=torch.float32)


def leak_of(decay: np.ndarray) -> np.ndarray:
    """The fraction lost each step, which is the time step over the time constant. It is never 0."""
    return np.maximum(1 - np.asarray(decay, float), VANISHING)


class Converter(NetworkBuilder):
    """Builds a network from neurons that are written in another library's terms.

    Gains are applied last, when it is known which weights feed only the layer that has the gain.
    """

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__(input_shape)
        self.gains: dict[str, Any] = {}
        self._variants: dict[str, Callable[[Any], Part]] = {}

    def by_channel(self, name: str, constant: Any) -> np.ndarray:
        """A constant that broadcasts over the next layer's neurons, as one value a channel."""
        values = torch.as_tensor(constant, dtype=torch.float64).detach().cpu().numpy()
        try:
            neurons = np.broadcast_to(values, (1, *self.shape)).reshape(self.shape[0], -1)
        except ValueError as error:
            cause = f"a constant of shape {values.shape} does not fit neurons of shape {self.shape}"
            raise refusal(name, cause) from error
        if np.isnan(neurons).any() or (neurons != neurons[:, :1]).any():
            raise refusal(name, "each constant must be the same number all over a channel")
        return neurons[: 1 if (neurons == neurons[0]).all() else None, 0].copy()

    def decay_from(self, name: str, leak: np.ndarray, dt: float) -> np.ndarray:
        """The decay of one forward Euler step, whose `leak` is dt / tau."""
        if ((leak < 0) | (leak > 1 + 1e-6)).any():
            raise refusal(name, f"its time constants must be at least the time step, dt = {dt:g}")
        return np.maximum(1 - leak, 0)

    def check_resets_to_rest(self, name: str, reset: np.ndarray, rest: np.ndarray) -> None:
        """Our voltages count from rest, which is also where a spike sends them."""
        if (reset != rest).any():
            raise refusal(name, "its v_reset must equal its resting voltage, v_leak")

    def add_scale(self, name: str, gain: np.ndarray) -> None:
        """Multiply the output so far by a gain, which the weights before it have to take."""
        if gain.min() <= 0:
            raise refusal(name, _UNFOLDABLE)
        self.add(name, Sum())
        self.gains[self.tip] = gain

    def add_neurons(
        self,
        name: str,
        decay: np.ndarray,
        current_decay: np.ndarray | None = None,
        threshold: np.ndarray | None = None,
        reset_drop: np.ndarray | None = None,
        surrogate: Surrogate = Surrogate(),  # noqa: B008 (it is immutable)
        gain: Any = 1.0,
        becomes: Callable[[Population], Part] | None = None,
    ) -> None:
        """Neurons whose input is first multiplied by `gain`. `becomes` then alters them."""
        if np.min(gain) <= 0:
            raise refusal(name, "its input gain must be above zero")
        constants = decay, current_decay, threshold, reset_drop
        arrays: Any = [None if c is None else np.array(c, np.float32, ndmin=1) for c in constants]
        self.add(name, Population(*arrays, surrogate))  # type: ignore[call-arg]
        self.gains[self.tip] = gain
        if becomes:
            self._variants[self.tip] = becomes

    def feed_back(self, name: str, weights: Part, entry: str | None = None) -> None:
        """Return the output so far through weights to `entry`, by default the last layer."""
        end = self.tip
        self.add(name, weights)
        self.close_loop(entry or end, end, self.tip)
        self.tip = end

    def close_loop(self, entry: str, end: str, feedback: str) -> None:
        """Make the layers that follow `end`, up to `feedback`, the way back to `entry`."""
        self.sources = inputs = self.inputs()
        if self._shapes[end] != self._shapes[inputs[entry][0]]:
            raise refusal(entry, "a loop must give steps of the same shape as it takes")
        inputs[entry] += (feedback,)
        way: list[str] = []
        while feedback != end:
            if isinstance(self.parts[feedback], Population | Delay):
                raise refusal(feedback, "the feedback of a loop can hold no neurons and no delays")
            way, feedback = [feedback, *way], inputs[feedback][0]
        order = [name for name in self.parts if name not in way]
        order[order.index(entry) : order.index(entry)] = way
        self.parts = {name: self.parts[name] for name in order}

    def network(self, step_us: int, steps: int, *carried: Any) -> Network:
        self.sources = self.inputs()
        for name, gain in self.gains.items():
            if not np.allclose(gain, 1, rtol=2e-7, atol=0):
                self._apply_gain(name, gain)
        for name in self.gains:
            if isinstance(self.parts[name], Sum) and len(self.sources[name]) == 1:
                self._bypass(name)
        for name, variant in self._variants.items():
            self.parts[name] = variant(self.parts[name])
        network = super().network(step_us, steps, *carried)
        _check_connections(network)
        return network

    def _apply_gain(self, name: str, gain: Any) -> None:
        part = self.parts[name]
        if own_weights := self._own_weights(name):
            for source, weights in own_weights.items():
                weight = np.ascontiguousarray((weights.weight.T * gain).T, np.float32)
                bias = None if weights.bias is None else (weights.bias * gain).astype(np.float32)
                self.parts[source] = replace(weights, weight=weight, bias=bias)
        elif not isinstance(part, Population):
            raise refusal(name, _UNFOLDABLE)
        elif part.threshold is None:
            cause = "a readout with an input gain must follow weights that feed nothing else"
            raise refusal(name, cause)
        else:
            drop = None if part.reset_drop is None else (part.reset_drop / gain).astype(np.float32)
            threshold = (part.threshold / gain).astype(np.float32)
            self.parts[name] = replace(part, threshold=threshold, reset_drop=drop)

    def _own_weights(self, name: str) -> dict[str, Convolution | Dense]:
        """The weights that make all of a layer's input, or none if any also feed something else."""
        consumers, waiting = consumers_of(self.sources), list(self.sources[name])
        found = {}
        while waiting:
            part = self.parts.get(source := waiting.pop())
            if len(consumers[source]) > 1 or source == self.tip:
                return {}
            if isinstance(part, Convolution | Dense):
                found[source] = part
            elif isinstance(part, Pooling | MaxPooling | Sum):
                waiting += self.sources[source]
            else:
                return {}
        return found

    def _bypass(self, name: str) -> None:
        if len(self.parts) > 1:
            del self.parts[name]
            (source,) = self.sources.pop(name)
            for other, own in self.sources.items():
                self.sources[other] = tuple(source if one == name else one for one in own)


def for_gains(network: Network, gain_of: Callable[[Population], Any]) -> Network:
    """The network that gives the same spikes where each population scales its input by a gain."""
    converter = Converter(network.input_shape)
    converter.add_network(network)
    for name, part in converter.parts.items():
        if isinstance(part, Population):
            converter.gains[name] = 1 / gain_of(part)
    return converter.network(
        network.step_us, network.steps, network.encoder, network.classes, network.readout_peak
    )
