"""One sample's backward pass through one stage, which has just been replayed."""

from typing import Any

from spiking.nn.cpu.forward import can_skip_silent, neuron_steps, pooled_pixel, stage_inputs
from spiking.nn.cpu.input_lists import history_base, list_entries, list_pixels, onset_of
from spiking.nn.cpu.job import addresses_at, stage_at
from spiking.nn.cpu.neurons import add_decay_gradients, backpropagate
from spiking.nn.cpu.synapses import add_weight_gradient, gather_input_gradient, gradient_pitch
from spiking.nn.cpu.vectors import as_ints, copy, floats_at, kernel


@kernel
def _row_input_gradient(job: Any, index: int, y: int, scratch: Any, target: Any) -> None:
    transposed = floats_at(addresses_at(job.transposed_weights, index)[0])
    gather_input_gradient(stage_at(job.stages, index), y, scratch, transposed, target)


@kernel
def stage_backward(
    job: Any, index: int, sample: int, scratch: Any, grad_state: Any, gradients: Any
) -> None:
    """Add to `gradients`, and overwrite the voltages with the gradient of the drive."""
    stage, is_last = stage_at(job.stages, index), index == job.stage_count - 1
    steps, pitch, size = stage.steps, stage.pitch, stage.steps * stage.pitch
    inputs = history_base(stage, stage_inputs(job, index, sample, scratch))
    skips_silent = can_skip_silent(job, index, scratch)
    grad_spike = floats_at(job.rates)[index * job.samples + sample] / neuron_steps(stage)
    constants, grad_drive = scratch + stage.constants_at, scratch + stage.temporary_at
    grad_constants = gradients + stage.constant_gradient_at
    grad_weights = gradients + stage.weight_gradient_at
    grad_row = scratch + stage.output_gradient_at
    voltage_starts = as_ints(scratch + stage.voltage_starts_at)
    for y in range(stage.height):
        output_row = y // stage.pool
        if output_row < stage.out_height and y % stage.pool == 0:
            if is_last:
                row_at = sample * job.output_size + output_row * stage.out_width * size
                grad_row = floats_at(job.outputs) + row_at
            else:
                _row_input_gradient(job, index + 1, output_row, scratch, grad_row)
        list_pixels(stage, y, scratch)
        is_sparse = stage.has_synapses != 0 and list_entries(stage, inputs, scratch)
        for x in range(stage.columns):
            onset = onset_of(stage, x, scratch) if skips_silent else 0
            if onset == steps:
                continue
            pixel, skipped = y * stage.columns + x, onset * pitch
            _, column = pooled_pixel(stage, y, x)
            is_pooled = output_row < stage.out_height and column < stage.out_width
            voltages = scratch + (stage.voltages_at + voltage_starts[pixel])
            state_at = stage.state_at + pixel * pitch
            # A pixel outside the pooled output has no gradient: it reads its voltages, times zero.
            grad_output = grad_row + column * size
            backpropagate(
                stage,
                constants,
                steps - onset,
                voltages + skipped,
                (grad_output if is_pooled else voltages) + skipped,
                stage.pool_scale if is_pooled else 0.0,
                grad_spike,
                grad_state + state_at,
                grad_drive + skipped,
                grad_constants,
            )
            if job.learns_decay:
                first = floats_at(job.first_states) + (sample * job.state_size + state_at)
                grad_last = floats_at(job.last_states) + (sample * job.state_size + state_at)
                add_decay_gradients(
                    stage, constants, voltages, first, grad_last, grad_drive, grad_constants
                )
            if stage.has_synapses:
                add_weight_gradient(
                    stage, x, onset, inputs, is_sparse, scratch, grad_weights, grad_drive
                )
            if index or job.input_gradients:
                copy(voltages + skipped, grad_drive + skipped, size - skipped)


@kernel
def chain_input_gradient(job: Any, sample: int, scratch: Any) -> None:
    first = stage_at(job.stages, 0)
    per_row = first.in_width * first.steps * gradient_pitch(first)
    for y in range(first.in_height):
        target = floats_at(job.input_gradients) + (sample * first.in_height + y) * per_row
        _row_input_gradient(job, 0, y, scratch, target)
