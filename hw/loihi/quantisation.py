"""Quantising a float network to the chip's integers.

A layer has one free parameter, its integer threshold, which scales its weights and biases. It is
chosen to minimise the rounding and clipping error without overflow.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hw.loihi import chip
from hw.loihi.calibration import Calibration
from hw.loihi.chip import DECAY_UNIT, MAX_BIAS, MAX_WEIGHT, ChipLayer, ChipNetwork
from hw.loihi.lowering import Block, lower
from spiking.nn.network import Network
from spiking.nn.parts import Dense

# The safety factor on the peak input seen in calibration.
_HEADROOM = 2
# Thresholds tried, as multiples of the largest that clips no weight.
_CLIPPING = np.geomspace(1, 4, 13)
_NEIGHBOURS = np.arange(-15, 2)  # one of these may represent simple weights exactly
# Added to each input's power, as a fraction of the mean, so that silent inputs still count.
_SILENT_POWER = 0.05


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
    calibrated, steps = calibration or {}, network.steps
    layers = (
        rounded(block, _best_threshold(block, calibrated.get(block.population), steps), steps)
        for block in lower(network)
    )
    return ChipNetwork(tuple(layers), network.input_shape, steps)


def rounded(block: Block, threshold: int, steps: int) -> ChipLayer:
    """Quantise `block` at the scale that maps its threshold of 1 to `threshold`."""
    weight = _round_even(block.synapses.weight * threshold).astype(np.int32)
    bias = np.rint(_voltage_bias(block, steps) * threshold).clip(-MAX_BIAS, MAX_BIAS)
    synapses = replace(block.synapses, weight=weight, bias=bias.astype(np.int32))
    du = max(round(DECAY_UNIT * (1 - block.current_decay)) - 1, 0)
    dv = min(round(DECAY_UNIT * (1 - block.decay)), DECAY_UNIT - 1)
    return ChipLayer(block.name, synapses, block.shape, du, dv, threshold, block.delay)


def clipped_weights(block: Block, threshold: int) -> int:
    """How many weights lie beyond the chip's range at this scale."""
    return int(np.count_nonzero(np.abs(block.synapses.weight) * threshold > MAX_WEIGHT + 1))


def _round_even(weights: np.ndarray) -> np.ndarray:
    return (2 * np.rint(weights / 2)).clip(-MAX_WEIGHT, MAX_WEIGHT)


def _current_gains(block: Block, steps: int) -> np.ndarray:
    """The current at each step under a constant drive of 1."""
    return np.cumsum(block.current_decay ** np.arange(steps))


def _voltage_bias(block: Block, steps: int) -> np.ndarray:
    """The chip's bias bypasses the current, so it is multiplied by the current's mean gain."""
    if block.synapses.bias is None:
        return np.zeros(block.shape[0])
    return block.synapses.bias * _current_gains(block, steps).mean()


def _best_threshold(block: Block, calibrated: Calibration | None, steps: int) -> int:
    weight = block.synapses.weight
    max_vth = min(chip.MAX_THRESHOLD, _max_scale(MAX_BIAS, _voltage_bias(block, steps)))
    if calibrated is not None:
        drive = _HEADROOM * calibrated.peak_drive / block.unit
        current = drive * _current_gains(block, steps)[-1] * 2**chip.FRACTION_BITS
        max_vth = min(
            max_vth, _max_scale(chip.MAX_DRIVE, drive), _max_scale(chip.MAX_STATE, current)
        )
    unclipped = min(_max_scale(MAX_WEIGHT, weight), max_vth)
    tried = np.concatenate([unclipped + _NEIGHBOURS, unclipped * _CLIPPING])
    candidates = np.unique(tried.clip(1, max(max_vth, 1)).astype(int)).tolist()
    power = _input_power(block, calibrated)

    def error(threshold: int) -> float:
        errors = _round_even(weight * threshold) / threshold - weight
        return float((np.square(errors) * power).sum())

    return min(reversed(candidates), key=error)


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
        return power.ravel()
    groups = block.synapses.groups
    by_group = power.reshape(groups, block.synapses.weight.shape[1], -1).mean(axis=2)
    return by_group.repeat(block.shape[0] // groups, axis=0)[..., None, None]
