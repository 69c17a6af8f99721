"""What the converters share: constants by channel, input gains and refusals."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from spiking.errors import SpikingError
from spiking.nn.network import Network, NetworkBuilder
from spiking.nn.parts import Convolution, Dense, MaxPooling, Pooling, Population, TracedPopulation
from spiking.nn.surrogates import Surrogate

# Stands in for a decay or a leak of zero that has to be divided by. It is lost in float32 rounding.
VANISHING = 2.0**-30


def refusal(name: str, cause: str) -> SpikingError:
    return SpikingError(f"The layer {name!r} cannot be converted: {cause}.")


def checked(network: Any) -> Network:
    if not isinstance(network, Network):
        raise SpikingError(
            f"This takes a Network, not a {type(network).__name__}. A trained model's network() "
            "gives one, as do from_snntorch, from_norse and from_nir."
        )
    if not network.is_chain or any(
        isinstance(p, TracedPopulation) for p in network.layers.values()
    ):
        raise SpikingError("Only a chain of layers with leaky neurons can be converted.")
    return network


def with_encoder_and_classes(module: Any, network: Network) -> Any:
    """An exported module carries these, and the importers take them up again."""
    module.count_encoder, module.output_classes = network.encoder, network.classes
    return module


def encoder_and_classes(module: Any) -> tuple[Any, Any]:
    return getattr(module, "count_encoder", None), getattr(module, "output_classes", None)


def over_pixels(constant: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One value or one per channel, shaped to broadcast over a step of `shape`."""
    return np.reshape(constant, () if np.size(constant) == 1 else (-1, *[1] * (len(shape) - 1)))


def tensor_over_pixels(constant: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor(over_pixels(constant, shape), dtype=torch.float32)


def leak_of(decay: np.ndarray) -> np.ndarray:
    """The fraction lost each step, which is the time step over the time constant. It is never 0."""
    return np.maximum(1 - np.asarray(decay, float), VANISHING)


class Converter(NetworkBuilder):
    """Builds a network from neurons that are written in another library's terms."""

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

    def scale_output(self, gain: np.ndarray) -> bool:
        """Multiply the output so far by a positive gain, if there are weights to take it."""
        if np.allclose(gain, 1, rtol=2e-7, atol=0):
            return True
        for name, part in reversed(self.parts.items()):
            if isinstance(part, Convolution | Dense):
                weight = np.ascontiguousarray((part.weight.T * gain).T, np.float32)
                bias = None if part.bias is None else (part.bias * gain).astype(np.float32)
                self.parts[name] = replace(part, weight=weight, bias=bias)
                return True
            if not isinstance(part, Pooling | MaxPooling):
                break
        return False

    def add_neurons(
        self,
        name: str,
        decay: np.ndarray,
        current_decay: np.ndarray | None = None,
        threshold: np.ndarray | None = None,
        reset_drop: np.ndarray | None = None,
        surrogate: Surrogate = Surrogate(),  # noqa: B008 (it is immutable)
        gain: Any = 1.0,
    ) -> None:
        """Neurons whose input is first multiplied by `gain`."""
        if np.min(gain) <= 0:
            raise refusal(name, "its input gain must be above zero")
        if not self.scale_output(gain):
            if threshold is None:
                raise refusal(name, "a readout with an input gain must follow weights")
            threshold = threshold / gain
            reset_drop = None if reset_drop is None else reset_drop / gain
        constants = decay, current_decay, threshold, reset_drop
        arrays: Any = [None if c is None else np.array(c, np.float32, ndmin=1) for c in constants]
        self.add(name, Population(*arrays, surrogate))  # type: ignore[call-arg]


def for_gains(network: Network, gain_of: Callable[[Population], Any]) -> Network:
    """The network that gives the same spikes where each population scales its input by a gain."""
    converter = Converter(checked(network).input_shape)
    for name, part in network.layers.items():
        if isinstance(part, Population):
            converter.add_neurons(name, **vars(part), gain=1 / gain_of(part))
        else:
            converter.add(name, part)
    return converter.network(network.step_us, network.steps, network.encoder, network.classes)
