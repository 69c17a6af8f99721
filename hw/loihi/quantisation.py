"""Quantising a float network to the chip's integers.

A layer has one free parameter, its integer threshold, which scales its weights and biases. It is
chosen to minimise the rounding and clipping error without overflow.
"""

import math
from collections.abc import Mapping
from dataclasses import fields, replace

import numpy as np

from hw.common.calibration import Calibration
from hw.loihi import neurons as chip
from hw.loihi.chip import MAX_WEIGHT, ChipLayer, ChipNetwork
from hw.loihi.lowering import Block, lower
from hw.loihi.neurons import DECAY_UNIT, MAX_SHIFT, MAX_STATE, ChipNeurons
from spiking.nn.network import Network
from spiking.nn.parts import Dense

# The safety factor on the peak input seen in calibration.
_HEADROOM = 2
# Thresholds tried, as multiples of the largest that clips no weight.
_CLIPPING = np.geomspace(1, 4, 13)
_NEIGHBOURS = np.arange(-15, 2)  # one of these may represent simple weights exactly
# Added to each input's power, as a fraction of the mean, so that silent inputs still count.
_SILENT_POWER = 0.05
# Graded spikes overflow easily, so without calibration this peak input is assumed, in thresholds.
_ASSUMED_PEAK = 32


def quantise(network: Network, calibration: Mapping[str, Calibration] | None = None) -> ChipNetwork:
    """Quantise a network's weights, biases, decays and thresholds.

    Parameters
    ----------
    network : Network
    calibration : mapping of population name to Calibration, optional
        The result of `calibrate`. Without it, the weights alone set the scales.

    Returns
    -------
    ChipNetwork
    """
    blocks, steps = lower(network), network.steps
    calibrated = [(calibration or {}).get(block.population) for block in blocks]
    has_graded = any(block.neurons.kind.is_graded for block in blocks)
    limits = [
        _max_threshold(block, _peak_drive(block, measured, has_graded), steps)
        for block, measured in zip(blocks, calibrated, strict=True)
    ]
    layers: list[ChipLayer] = []
    for index, block in enumerate(blocks):
        block = block.with_input_scale(chip.message_scale(layers[-1].model) if layers else 1)
        threshold, shift = _best_threshold(block, calibrated[index], limits[index]), 0
        if block.neurons.kind is chip.SigmaDelta and index + 1 < len(blocks):
            shift = _best_shift(threshold, blocks[index + 1], limits[index + 1])
        layers.append(rounded(block, _rounded_neurons(block, threshold, shift), steps))
    return ChipNetwork(tuple(layers), network.input_shape, steps)


def rounded(block: Block, model: ChipNeurons, steps: int) -> ChipLayer:
    """Quantise `block` at the scale that maps its threshold of 1 to that of `model`."""
    weight = _round_even(block.synapses.weight * model.vth).astype(np.int32)
    bias = np.rint(_voltage_bias(block, steps) * model.vth).clip(-model.max_bias, model.max_bias)
    synapses = replace(block.synapses, weight=weight, bias=bias.astype(np.int32))
    feedback = block.feedback
    if feedback is not None:
        feedback = _round_even(feedback * model.vth).astype(np.int32)
    return ChipLayer(block.name, synapses, block.shape, model, block.delay, feedback)


def clipped_weights(block: Block, threshold: int) -> int:
    """How many weights lie beyond the chip's range at this scale."""
    return int(np.count_nonzero(np.abs(_all_weights(block)) * threshold > MAX_WEIGHT + 1))


def _rounded_neurons(block: Block, threshold: int, shift: int) -> ChipNeurons:
    mean = block.neurons.mean

    def leak(name: str) -> int:
        return min(round(DECAY_UNIT * (1 - mean(name))), DECAY_UNIT - 1)

    match block.neurons.kind:
        case chip.AdaptiveLIF:
            jump = round(mean("jump") * (threshold << chip.FRACTION_BITS))
            return chip.AdaptiveLIF(leak("decay"), leak("rise_decay"), jump, threshold)
        case chip.ResonateAndFire:
            turn = DECAY_UNIT * mean("decay") * np.exp(1j * mean("angle"))
            return chip.ResonateAndFire(round(turn.real), round(turn.imag), threshold)
        case chip.SigmaDelta:
            return chip.SigmaDelta(shift, threshold)
        case chip.GradedLIF:
            return chip.GradedLIF(threshold.bit_length() - 1)
    du = max(round(DECAY_UNIT * (1 - mean("current_decay"))) - 1, 0)
    return chip.LIF(du, leak("decay"), threshold)


def _all_weights(block: Block) -> np.ndarray:
    """Recurrent weights share the layer's scale, so they count as further columns."""
    weight = block.synapses.weight
    return weight if block.feedback is None else np.hstack([weight, block.feedback])


def _round_even(weights: np.ndarray) -> np.ndarray:
    return (2 * np.rint(weights / 2)).clip(-MAX_WEIGHT, MAX_WEIGHT)


def _gains(decay: float, steps: int) -> np.ndarray:
    """A leaky sum at each step under a constant drive of 1."""
    return np.cumsum(decay ** np.arange(steps))


def _voltage_bias(block: Block, steps: int) -> np.ndarray:
    """The chip's bias bypasses the current, so it is multiplied by the current's mean gain."""
    if block.neurons.kind is chip.SigmaDelta:
        return np.broadcast_to(block.neurons.constants["bias"], block.shape[0])
    if block.synapses.bias is None:
        return np.zeros(block.shape[0])
    return block.synapses.bias * _gains(block.neurons.mean("current_decay"), steps).mean()


def _peak_drive(block: Block, calibrated: Calibration | None, has_graded: bool) -> float:
    if calibrated is None:
        return _ASSUMED_PEAK if has_graded else 0
    return calibrated.peak_drive / block.unit


def _max_threshold(block: Block, peak_drive: float, steps: int) -> float:
    """The largest threshold at which the constants are in range, and the state has headroom."""
    kind, mean, drive = block.neurons.kind, block.neurons.mean, _HEADROOM * peak_drive
    highest = {constant.name: constant.metadata["range"][1] for constant in fields(kind)}
    # This is the decay of the state that adds up the input, and that no spike resets to zero.
    decay = {chip.LIF: mean("current_decay"), chip.SigmaDelta: 1}.get(kind, mean("decay"))
    limits = [
        highest.get("vth", 1 << MAX_SHIFT),
        _max_scale(kind.max_drive, drive),
        _max_scale(MAX_STATE >> kind.fraction_bits, drive * _gains(decay, steps)[-1]),
    ]
    if kind.max_bias:
        limits.append(_max_scale(kind.max_bias, _voltage_bias(block, steps)))
    if "jump" in highest:
        limits.append(_max_scale(highest["jump"] >> kind.fraction_bits, mean("jump")))
    return max(float(min(limits)), 1)


def _best_threshold(block: Block, calibrated: Calibration | None, limit: float) -> int:
    weight = _all_weights(block)
    unclipped = min(_max_scale(MAX_WEIGHT, weight), limit)
    tried = np.concatenate([unclipped + _NEIGHBOURS, unclipped * _CLIPPING]).clip(1, limit)
    if block.neurons.kind is chip.GradedLIF:  # it divides by shifting
        tried = 2 ** np.floor(np.log2(tried))
    power = _input_power(block, calibrated)

    def error(threshold: int) -> float:
        errors = _round_even(weight * threshold) / threshold - weight
        return float((np.square(errors) * power).sum())

    return min(reversed(np.unique(tried.astype(int)).tolist()), key=error)


def _best_shift(threshold: int, following: Block, limit: float) -> int:
    """Finer messages leave the next layer coarser weights, so the two share its range evenly."""
    room = float(np.abs(following.synapses.weight).max()) * limit
    resolution = max(math.sqrt(room) / 2, room / MAX_WEIGHT, 1)
    return int(np.clip(round(math.log2(threshold / resolution)), 0, MAX_SHIFT))


def _max_scale(limit: int, values: np.ndarray | float) -> float:
    """The largest scale that keeps `values` within `limit`."""
    return limit / max(float(np.abs(values).max()), 1e-12)


def _input_power(block: Block, calibrated: Calibration | None) -> np.ndarray | float:
    """The weighting of each weight's squared rounding error."""
    if calibrated is None or calibrated.input_power is None or not calibrated.input_power.any():
        return 1.0
    power = calibrated.input_power + _SILENT_POWER * calibrated.input_power.mean()
    power = np.concatenate([power] * len(block.delay.steps))
    if isinstance(block.synapses, Dense):
        loops = 0 if block.feedback is None else len(block.feedback)
        return np.pad(power.ravel(), (0, loops), "mean")
    groups = block.synapses.groups
    by_group = power.reshape(groups, block.synapses.weight.shape[1], -1).mean(axis=2)
    return by_group.repeat(block.shape[0] // groups, axis=0)[..., None, None]
