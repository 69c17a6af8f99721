"""Lowering a Network to the chip's structure: pairs of synapses and neurons, still in floats."""

from dataclasses import dataclass, replace

import numpy as np

from hw.common.merging import ADAPT, Synapses, delay_among, merge_linear_layers
from hw.common.topology import Chain, Neurons
from hw.loihi.chip import output_shape
from hw.loihi.neurons import DECAY_UNIT, GradedLIF, ResonateAndFire, SigmaDelta
from hw.loihi.recognition import FloatNeurons, recognise
from spiking.errors import SpikingError
from spiking.nn.network import Network
from spiking.nn.parts import Delay, Dense, Flatten, MaxPooling, Part, Pooling, Population
from spiking.nn.zoo import UNLIMITED_LEVELS

# The constants of which a layer has one on the chip, and what a message calls them.
_SHARED = {"decay": "decay", "current_decay": "decay", "rise_decay": "decay", "angle": "period"}


@dataclass(frozen=True, eq=False)
class Block:
    """Delays, synapses, and neurons with a threshold of 1, and perhaps recurrent weights.

    `name` joins those of its layers in the network, the last of which is `population`. The weights
    were divided by each channel's threshold, the least of which was `unit`.
    """

    name: str
    population: str
    synapses: Synapses
    shape: tuple[int, ...]
    delay: Delay
    neurons: FloatNeurons
    unit: float
    feedback: np.ndarray | None = None

    @property
    def output_unit(self) -> float:
        """The network's output for an output of 1 here. Only changes scale with the threshold."""
        return self.unit if self.neurons.kind is SigmaDelta else 1.0

    def with_input_scale(self, scale: float) -> "Block":
        """The same block, for input that is `scale` times as large."""
        return replace(self, synapses=replace(self.synapses, weight=self.synapses.weight / scale))


def lower(network: Network) -> list[Block]:
    """One equivalent block per population. Raises `SpikingError` for unsupported layers."""
    chain, source, input_unit = Chain.of(network), network.input_shape, 1.0
    blocks: list[Block] = []
    pending: dict[str, Part] = {}
    for population, part in chain.layers.items():
        if not isinstance(part, Neurons):
            pending[population] = part
            continue
        delay = delay_among(pending)
        source = delay.output_shape(source)
        synapses = merge_linear_layers(pending, source)
        name = "+".join([*_named(pending), population])
        neurons, shape = _supported(name, part), output_shape(synapses, source, name)
        block = Block(name, population, synapses, shape, delay, neurons, 1.0)
        if population in chain.feedback:
            block = _with_feedback(block, chain.feedback[population])
        blocks.append(block := _normalised(block.with_input_scale(1 / input_unit)))
        pending, source, input_unit = {}, shape, block.output_unit
    if trailing := _named(pending):
        raise _non_spiking_error(trailing[-1])
    if not blocks:
        raise SpikingError("This network has no neurons, so there is nothing to run on Loihi.")
    return blocks


def adapted(network: Network) -> tuple[Network, list[str]]:
    """The nearest network that the chip supports, and a list of the changes. It needs training."""
    chain, changes = Chain.of(network), []
    layers = chain.layers
    last_name, last = next(reversed(layers.items()), ("", None))
    if isinstance(last, Dense):
        layers[f"{last_name}_neurons"] = Population(np.full(1, 0.5, np.float32))
    for name, part in layers.items():
        if isinstance(part, MaxPooling):
            layers[name] = Pooling(part.side, 1 / part.side**2)
            changes.append(f"{name!r} now averages")
        if not isinstance(part, Neurons):
            continue
        if isinstance(part, Population) and part.threshold is None:
            part = replace(part, threshold=np.ones(1, np.float32))
            changes.append(f"{name!r} now fires")
        if isinstance(part, Population) and part.reset_drop is not None:
            changes.append(f"{name!r} now resets to zero")
        neurons = recognise(name, part)
        if _has_memory_or_limit(neurons):
            neurons = neurons.having(decay=0, levels=UNLIMITED_LEVELS)
            changes.append(f"{name!r} now has no memory and no upper limit")
        if varying := _varying(neurons):
            neurons = neurons.having(**{key: neurons.mean(key) for key in varying})
            changes.append(f"{name!r} now has one {_SHARED[varying[0]]}")
        layers[name] = neurons.as_part()
    return chain.network(network), changes


def _named(parts: dict[str, Part]) -> list[str]:
    return [name for name, part in parts.items() if not isinstance(part, Flatten)]


def _non_spiking_error(name: str) -> SpikingError:
    return SpikingError(
        f"The layer {name!r} outputs real values, but Loihi's layers output only spikes. "
        f"Train it with LIF neurons, {ADAPT}."
    )


def _varies(values: np.ndarray) -> bool:
    return bool(np.ptp(values) > 1 / DECAY_UNIT)


def _varying(neurons: FloatNeurons) -> list[str]:
    return [key for key, values in neurons.constants.items() if key in _SHARED and _varies(values)]


def _has_memory_or_limit(neurons: FloatNeurons) -> bool:
    is_plain = neurons.mean("decay") < 1 / DECAY_UNIT and neurons.mean("levels") >= UNLIMITED_LEVELS
    return neurons.kind is GradedLIF and not is_plain


def _supported(name: str, part: Neurons) -> FloatNeurons:
    if isinstance(part, Population) and part.threshold is None:
        raise _non_spiking_error(name)
    if isinstance(part, Population) and part.reset_drop is not None:
        raise SpikingError(
            f"The layer {name!r} resets by subtraction, and Lava's LIF resets only to zero. Train "
            f"it with reset to zero (in snnTorch, reset_mechanism='zero'), {ADAPT}."
        )
    neurons = recognise(name, part)
    if _has_memory_or_limit(neurons):
        raise SpikingError(
            f"Lava's graded spikes have no memory and no upper limit, unlike those of the layer "
            f"{name!r}. Train it with nn.GradedLIF(decay=0, levels={UNLIMITED_LEVELS}), {ADAPT}."
        )
    if varying := _varying(neurons):
        what = _SHARED[varying[0]]
        raise SpikingError(
            f"The neurons of the layer {name!r} {'decay' if what == 'decay' else 'oscillate'} at "
            f"different rates, and Loihi has one rate for a layer. Train it with one {what}, "
            f"{ADAPT}."
        )
    return neurons


def _with_feedback(block: Block, feedback: Dense) -> Block:
    """The feedback's bias arrives at every step, so it joins that of the synapses."""
    if not isinstance(block.synapses, Dense):
        raise SpikingError(
            f"The layer {block.name!r} is recurrent, and on Loihi only dense layers are. Put a "
            "Linear layer before its neurons."
        )
    if block.neurons.kind is SigmaDelta:
        raise SpikingError(
            f"The layer {block.name!r} feeds sigma-delta spikes back to their own neurons, which "
            "8-bit weights are too coarse for. Train it with other neurons, or without the loop."
        )
    biases = [one for one in (block.synapses.bias, feedback.bias) if one is not None]
    synapses = replace(block.synapses, bias=np.sum(biases, axis=0) if biases else None)
    return replace(block, synapses=synapses, feedback=feedback.weight)


def _normalised(block: Block) -> Block:
    """Move each channel's threshold into its weights, and into the constants of the same unit."""
    name, synapses, neurons = block.name, block.synapses, block.neurons
    threshold = neurons.constants["threshold"]
    threshold = threshold if np.ptp(threshold) else threshold[:1]
    most = 1 if neurons.kind is SigmaDelta else block.shape[0]
    if len(threshold) not in (1, most) or not (threshold > 0).all():
        raise SpikingError(
            f"On Loihi, the layer {name!r} needs a threshold above zero, and at most one for "
            f"{'each channel' if most > 1 else 'the layer'}. Train it with such thresholds."
        )
    has_bias = synapses.bias is not None and synapses.bias.any()
    if has_bias and neurons.kind in (ResonateAndFire, SigmaDelta):
        raise SpikingError(
            f"The synapses of the layer {name!r} have a bias, and Lava cannot add one to the input "
            "of its neurons. Train it with bias=False, and without batch norm."
        )
    given = {"weight": synapses.weight, "bias": synapses.bias}
    arrays = {key: (one.T / threshold).T for key, one in given.items() if one is not None}
    feedback = None if block.feedback is None else block.feedback / threshold[:, None]
    same_unit = neurons.constants.keys() & {"jump", "bias"}
    neurons = neurons.having(
        threshold=1, **{key: neurons.constants[key] / threshold for key in same_unit}
    )
    values = *arrays.values(), *neurons.constants.values(), 0 if feedback is None else feedback
    if not all(np.isfinite(one).all() for one in values):
        raise SpikingError(f"The layer {name!r} holds NaN or infinity. Train the network again.")
    if (jump := neurons.constants.get("jump")) is not None and (_varies(jump) or jump.min() < 0):
        raise SpikingError(
            f"On Loihi, the jump of the layer {name!r} must be zero or more, and the same multiple "
            "of the threshold in every channel. Train it with one jump and one threshold."
        )
    synapses, unit = replace(synapses, **arrays), float(threshold.min())
    return replace(block, synapses=synapses, neurons=neurons, unit=unit, feedback=feedback)
