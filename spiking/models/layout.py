"""The layers' shapes and the presets that `snn` and `cnn` share, which make them a fair pair."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.planning import Plan, plan_counts
from spiking.planning.epochs import is_large_set, window_count
from spiking.planning.plan import USUAL
from spiking.planning.scales import USUAL_SIDE
from spiking.training import Augmentation

_FIRST_KERNEL, _LATER_KERNEL = 5, 3
_MOVING_CHANNELS, _MOVING_WIDTHS, _FLAT_WIDTHS = (16, 32, 64), (96, 96, 96), (160, 128, 128)
_USUAL_WEIGHT_DECAY, _FLAT_WEIGHT_DECAY = 0.05, 0.2
# A first stride of 2 would leave too little of a picture with at most this many pixels a side.
_TINY_SIDE = 20
_FLAT_TAPS, _MOVING_TAPS, _CONVOLUTION_TAPS = 7, 5, 3
# A spacing that grew faster would leave gaps between the delays. Loihi's longest delay is 62.
_MAX_GROWTH, _MAX_DELAY = 4, 62

_PICTURE_CHANNELS, _PLAIN_CHANNELS = (32, 48, 64, 64), (32, 64, 64)
_MUON = {"muon_rate": 0.03, "learning_rate": 0.005, "schedule": "linear"}
_FOCUS = 0.5
# Larger batches spend less time outside the kernels, but leave a tiny set with too few updates.
_MANY_WINDOWS, _FOR_MANY = 300, {"batch_size": 64, "muon_rate": 0.04}
_FOR_LARGE_SETS = {"augment": 0.5, "focus": 0.7, "muon_rate": 0.02}

# The gain acts on square roots, so it stands for twice as large a change in the counts.
AUGMENTATION = Augmentation(shift=0.08, zoom=0.25, rotation=20, warp=0.035, gain=0.3, blanking=0.15)

# For thousands of clips of natural scenes: finer input, more epochs and milder augmentation.
DEEP: dict[str, Any] = {
    "side": 64,
    "steps": 4,
    "memory": 0,
    "epochs": 70,
    "learning_rate": 0.006,
    "schedule": "cosine",
    "focus": 0.0,
    "augment": 1.0,
    "zoom": 0.15,
    "rotation": 5.0,
    "warp": 0.0,
    "blanking": 0.0,
}
# A spike is one bit, so spiking layers want a compressed input, a wide start and an average at the
# end. A CNN learns sooner with these too, but then overfits.
DEEP_FOR_SPIKES: dict[str, Any] = DEEP | {
    "channels": (64, 64, 128, 128, 160),
    "strides": (2, 2, 2, 1, 1),
    "first_kernel": 3,
    "pool": 2,
    "compress": True,
    "batch_size": 64,
    "muon_rate": 0.02,
    "gain": 0.1,
}


class ConvolutionShape(NamedTuple):
    """The first arguments of a `Conv2d`."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    padding: int


class DenseShape(NamedTuple):
    """A hidden dense layer, which sees its input at `taps` delays, `spacing` steps apart."""

    outputs: int
    taps: int
    spacing: int


class Layout(NamedTuple):
    """The latest `input_taps` steps go through the convolutions, and then the dense layers."""

    input_taps: int
    channels: Sequence[int]
    strides: Sequence[int]
    dense: list[DenseShape]
    pools: bool
    pool: int
    first_kernel: int

    @classmethod
    def of(cls, setting: Callable[[str, Any], Any]) -> "Layout":
        """The delays spread from layer to layer, until they reach back `memory` steps in all."""
        channels, widths, memory = (
            setting("channels", ()),
            setting("dense", ()),
            setting("memory", 0),
        )
        strides = setting("strides", (2,))
        if len(strides) == 1:
            strides = tuple(strides) * len(channels)
        if len(strides) != len(channels):
            raise SpikingError(
                f"There are {len(channels)} channels but {len(strides)} strides. "
                "Give one stride for all the convolutions, or one for each."
            )
        most = _MOVING_TAPS if channels else _FLAT_TAPS
        growths = np.linspace(1, _MAX_GROWTH, 61)[:, None] ** np.arange(len(widths))
        options = np.minimum(np.rint(growths), _MAX_DELAY // (most - 1)).astype(int)
        spacings = options[np.abs((most - 1) * options.sum(1) - memory).argmin()].tolist()
        taps = min(most, 1 + math.ceil(memory / max(len(widths), 1)))
        # The first layer's delays are on the input, where a convolution can see motion with them.
        dense = [DenseShape(widths[at], taps if at else 1, one) for at, one in enumerate(spacings)]
        return cls(
            min(taps, _CONVOLUTION_TAPS) if channels else taps,
            channels,
            strides,
            dense,
            setting("global_pool", False),
            setting("pool", 1),
            setting("first_kernel", _FIRST_KERNEL),
        )

    @property
    def remembers(self) -> bool:
        return self.input_taps > 1

    def convolutions(self, input_shape: Sequence[int]) -> tuple[list[ConvolutionShape], int]:
        """Each convolution's shape, and the number of values that the last one gives."""
        inputs, *sides = input_shape
        shapes: list[ConvolutionShape] = []
        for outputs, stride in zip(self.channels, self.strides, strict=True):
            kernel = _LATER_KERNEL if shapes else self.first_kernel
            shapes.append(ConvolutionShape(inputs, outputs, kernel, stride, (kernel - 1) // 2))
            inputs = outputs
        block = self.pooled_block(sides)
        positions = math.prod(self.side_after(side) // block for side in sides)
        return shapes, inputs * (1 if self.pools else positions)

    def pooled_block(self, sides: Sequence[int]) -> int:
        """The side of the squares over which the last convolution is averaged."""
        shortest = min(map(self.side_after, sides))
        return shortest if self.pools else min(self.pool, shortest) if self.channels else 1

    def side_after(self, side: int) -> int:
        """A side of the last convolution's output."""
        unpadded = bool(self.channels) and self.first_kernel % 2 == 0
        return -(-(side - unpadded) // math.prod(self.strides))


def plan_input_and_layers(
    plan: Plan, profile: DataProfile, lif_encoder: str | None = None
) -> CountEncoder:
    """The encoder, with the plan's choice of the layers that follow it and of their optimizer.

    It follows `plan_timing`.
    """
    is_flat = profile.clip_sample.is_flat and "strides" not in plan
    is_still = not (is_flat or plan.value("memory"))
    if is_still and not lif_encoder:
        plan.choose("compress", True, "Faint edges then weigh more.")
    encoder = plan_counts(plan, profile, lif_encoder == "per-event")
    if plan.value("global_pool"):  # a square picture, so that one block of pooling covers it
        encoder = replace(encoder, pad_to=max(encoder.shape[1:]))
    if is_flat:
        plan.choose("channels", [], "A line or a few pixels have no picture to convolve.")
    elif not is_still:
        plan.choose("channels", list(_MOVING_CHANNELS), "Narrow layers keep many steps quick.")
    elif not plan.keys() & {"channels", "strides"}:
        _plan_picture_layers(plan, encoder.shape[1:])
    if count := len(plan.choose("channels", list(_PLAIN_CHANNELS), "The usual size for pictures.")):
        if max(encoder.shape[1:]) <= _TINY_SIDE and is_still:
            plan.choose("strides", [1] + [2] * (count - 1), "The picture is small already.")
        plan.choose("strides", [2] * count, "Each convolution halves the picture.")
    if not count:
        plan.choose("dense", list(_FLAT_WIDTHS), "These layers combine places and times.")
        plan.choose("weight_decay", _FLAT_WEIGHT_DECAY, "Dense layers overfit sooner.")
        plan.choose("schedule", "linear", USUAL)
    elif plan.value("memory"):
        plan.choose("dense", list(_MOVING_WIDTHS), "These layers combine places and times.")
    elif not plan.value("dense"):
        _plan_picture_training(plan, profile)
    plan.choose("weight_decay", _USUAL_WEIGHT_DECAY, USUAL)
    return encoder


def _plan_picture_layers(plan: Plan, sides: Sequence[int]) -> None:
    strides = [1 + (max(sides) > _TINY_SIDE), 2, 1 + (max(sides) > USUAL_SIDE), 1]
    plan.choose("channels", list(_PICTURE_CHANNELS), "The usual size for pictures.")
    plan.choose("strides", strides, "They shrink the picture to a dozen places a side, or fewer.")
    if not plan.value("global_pool"):
        last_sides = [-(-side // math.prod(strides)) for side in sides]
        pool = 3 if all(side % 3 < 2 for side in last_sides) else 2
        plan.choose("pool", pool, "Small shifts then change little.")


def _plan_picture_training(plan: Plan, profile: DataProfile) -> None:
    # Muon has its own rate, so it would take the convolutions out of the reach of a given one.
    has_muon = plan.value("muon_rate", "learning_rate" not in plan)
    for applies, settings, reason in (
        (is_large_set(plan, profile), _FOR_LARGE_SETS, "A large set is learned sooner with it."),
        (window_count(plan, profile) >= _MANY_WINDOWS, _FOR_MANY, "It suits this many clips."),
        (has_muon, _MUON, USUAL),
    ):
        for name, value in settings.items() if applies else ():
            if has_muon or name != "muon_rate":
                plan.choose(name, value, reason)
    plan.choose("focus", _FOCUS, USUAL)
