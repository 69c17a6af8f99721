"""From floating point to the chip's integers.

A layer has one free number, its integer threshold, and its weights and biases are scaled by that.
The one chosen loses least to rounding and clipping, among those that overflow nothing.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hw.loihi import chip
from hw.loihi.calibration import Calibration
from hw.loihi.chip import DECAY_UNIT, MAX_BIAS, MAX_WEIGHT, ChipLayer, ChipNetwork
from hw.loihi.lowering import Block, lower
from spiking.nn.network import Dense, Network

# Later data may drive a neuron this many times as hard as the calibration data did.
_HEADROOM = 2
# Thresholds tried, as multiples of the largest that clips no weight.
_CLIPPING = np.geomspace(1, 4, 13)
_NEIGHBOURS = np.arange(-15, 2)  # one of these may hold simple weights exactly, and so keep ties
# An input that was silent in calibration still counts for this share of an average one.
_SILENT_POWER = 0.05


def quantise(network: Network, calibration: Mapping[str, Calibration] | None = None) -> ChipNetwork:
    """`network` in integers. Without `calibration`, the weights alone set the scales."""
    seen, steps = calibration or {}, network.steps
    layers = (
        rounded(block, _best_threshold(block, seen.get(block.population), steps), steps)
        for block in lower(network)
    )
    return ChipNetwork(tuple(layers), network.input_shape, steps)


def rounded(block: Block, threshold: int, steps: int) -> ChipLayer:
    """`block` at the scale where its threshold of 1 becomes `threshold`."""
    weight = _even(block.synapses.weight * threshold).astype(np.int32)
    bias = np.rint(_voltage_bias(block, steps) * threshold).clip(-MAX_BIAS, MAX_BIAS)
    synapses = replace(block.synapses, weight=weight, bias=bias.astype(np.int32))
    du = max(round(DECAY_UNIT * (1 - block.current_decay)) - 1, 0)
    dv = min(round(DECAY_UNIT * (1 - block.decay)), DECAY_UNIT - 1)
    return ChipLayer(block.name, synapses, block.shape, du, dv, threshold)


def clipped_weights(block: Block, threshold: int) -> int:
    """How many weights lie beyond the chip's range at this scale."""
    return int(np.count_nonzero(np.abs(block.synapses.weight) * threshold > MAX_WEIGHT + 1))


def _even(weights: np.ndarray) -> np.ndarray:
    return (2 * np.rint(weights / 2)).clip(-MAX_WEIGHT, MAX_WEIGHT)


def _current_gains(block: Block, steps: int) -> np.ndarray:
    """The current at each step under a constant drive of 1."""
    return np.cumsum(block.current_decay ** np.arange(steps))


def _voltage_bias(block: Block, steps: int) -> np.ndarray:
    """The chip's bias bypasses the current, so it takes the current's mean gain along."""
    if block.synapses.bias is None:
        return np.zeros(block.shape[0])
    return block.synapses.bias * _current_gains(block, steps).mean()


def _best_threshold(block: Block, seen: Calibration | None, steps: int) -> int:
    weight = block.synapses.weight
    highest = min(chip.MAX_THRESHOLD, _fitting(MAX_BIAS, _voltage_bias(block, steps)))
    if seen is not None:
        drive = _HEADROOM * seen.peak_drive / block.unit
        current = drive * _current_gains(block, steps)[-1] * 2**chip.FRACTION_BITS
        highest = min(highest, _fitting(chip.MAX_DRIVE, drive), _fitting(chip.MAX_STATE, current))
    unclipped = min(_fitting(MAX_WEIGHT, weight), highest)
    tried = np.concatenate([unclipped + _NEIGHBOURS, unclipped * _CLIPPING])
    candidates = np.unique(tried.clip(1, max(highest, 1)).astype(int)).tolist()
    power = _input_power(block, seen)

    def error(threshold: int) -> float:
        return float((np.square(_even(weight * threshold) / threshold - weight) * power).sum())

    return min(reversed(candidates), key=error)


def _fitting(limit: int, values: np.ndarray | float) -> float:
    """The largest scale that keeps `values` within `limit`."""
    return limit / max(float(np.abs(values).max()), 1e-12)


def _input_power(block: Block, seen: Calibration | None) -> np.ndarray | float:
    """How much each weight's squared error matters."""
    if seen is None or seen.input_power is None or not seen.input_power.any():
        return 1.0
    power = seen.input_power + _SILENT_POWER * seen.input_power.mean()
    if isinstance(block.synapses, Dense):
        return power.ravel()
    groups = block.synapses.groups
    by_group = power.reshape(groups, block.synapses.weight.shape[1], -1).mean(axis=2)
    return by_group.repeat(block.shape[0] // groups, axis=0)[..., None, None]
