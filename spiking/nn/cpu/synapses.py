"""The synapses of one output pixel: its drive, and the gradients that flow back from it."""

from typing import Any

from spiking.lanes import LANES
from spiking.nn.cpu.layout import padded
from spiking.nn.cpu.products import STEP_OFFSET, WEIGHT_OFFSET, add_event_rows, add_product
from spiking.nn.cpu.vectors import add_to, as_ints, clear, kernel, load

_padded = kernel(padded)


@kernel
def _receptive_field(stage: Any, y: int, x: int) -> tuple[int, int, int, int]:
    """The part of the kernel that lies on the input: first pixel, first tap, rows and columns."""
    top, left = y * stage.stride_y - stage.padding_y, x * stage.stride_x - stage.padding_x
    first_y, first_x = max(top, 0), max(left, 0)
    rows = min(top + stage.kernel_height, stage.in_height) - first_y
    columns = min(left + stage.kernel_width, stage.in_width) - first_x
    tap = (first_y - top) * stage.kernel_width + first_x - left
    return first_y * stage.in_width + first_x, tap, rows if columns > 0 else 0, columns


@kernel
def _add_steps(target: Any, source: Any, count: int) -> None:
    for at in range(0, count, LANES):
        add_to(target + at, load(source + at))


@kernel
def gather_drive(
    stage: Any, y: int, x: int, inputs: Any, listed: bool, scratch: Any, weights: Any, drive: Any
) -> None:
    """Fill `drive`, which is `(time, width)`, with the weighted input of pixel (x, y)."""
    width, steps, pitch = stage.width, stage.steps, stage.in_pitch
    clear(drive, steps * width)
    if not stage.has_synapses:
        _add_steps(drive, inputs + (y * stage.columns + x) * steps * width, steps * width)
        return
    events, first_event = scratch + stage.events_at, as_ints(scratch + stage.first_event_at)
    per_channel = stage.kernel_height * stage.kernel_width * width
    pixel, tap, rows, columns = _receptive_field(stage, y, x)
    for _ in range(rows):
        if listed:
            # Neighbouring pixels meet neighbouring taps, so a kernel row is one run of events.
            start, end = first_event[pixel], first_event[pixel + columns]
            row_weights = weights + (tap - pixel) * width
            add_event_rows(
                drive, STEP_OFFSET, row_weights, WEIGHT_OFFSET, events + start, end - start, width
            )
        else:
            for column in range(columns):
                history = inputs + (pixel + column) * steps * pitch
                tap_weights = weights + (tap + column) * width
                depth = stage.in_channels
                add_product(
                    drive, width, history, pitch, 1, tap_weights, per_channel, steps, depth, width
                )
        pixel, tap = pixel + stage.in_width, tap + stage.kernel_width


@kernel
def add_weight_gradient(
    stage: Any, y: int, x: int, inputs: Any, listed: bool, scratch: Any, target: Any, by_drive: Any
) -> None:
    """`gather_drive` with the roles of weights and drive swapped."""
    width, steps, pitch = stage.width, stage.steps, stage.in_pitch
    events, first_event = scratch + stage.events_at, as_ints(scratch + stage.first_event_at)
    per_channel = stage.kernel_height * stage.kernel_width * width
    pixel, tap, rows, columns = _receptive_field(stage, y, x)
    for _ in range(rows):
        if listed:
            start, end = first_event[pixel], first_event[pixel + columns]
            row_target = target + (tap - pixel) * width
            add_event_rows(
                row_target, WEIGHT_OFFSET, by_drive, STEP_OFFSET, events + start, end - start, width
            )
        else:
            for column in range(columns):
                history = inputs + (pixel + column) * steps * pitch
                into, channels = target + (tap + column) * width, stage.in_channels
                add_product(
                    into, per_channel, history, 1, pitch, by_drive, width, channels, steps, width
                )
        pixel, tap = pixel + stage.in_width, tap + stage.kernel_width


@kernel
def add_input_gradient(
    stage: Any, y: int, x: int, transposed: Any, target: Any, by_drive: Any
) -> None:
    """`transposed` is `(tap, out channel, padded in channel)`, and `target` is padded too."""
    width, steps, depth, pitch = (
        stage.width,
        stage.steps,
        stage.channels,
        _padded(stage.in_channels),
    )
    if not stage.has_synapses:
        _add_steps(target + (y * stage.columns + x) * steps * width, by_drive, steps * width)
        return
    pixel, tap, rows, columns = _receptive_field(stage, y, x)
    for _ in range(rows):
        for column in range(columns):
            into = target + (pixel + column) * steps * pitch
            tap_weights = transposed + (tap + column) * depth * pitch
            add_product(into, pitch, by_drive, width, 1, tap_weights, pitch, steps, depth, pitch)
        pixel, tap = pixel + stage.in_width, tap + stage.kernel_width
