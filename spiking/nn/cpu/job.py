"""The argument of the kernel: records of sizes and addresses, for the job and for each stage."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from spiking.nn.cpu.vectors import float_pointer, instruction, kernel

_GEOMETRY = """steps in_height in_width in_channels in_pitch kernel_height kernel_width stride_y
    stride_x padding_y padding_x height columns channels pitch pool out_height out_width
    has_synapses has_feedback rate_gradient tags_events onset_mask"""
_PLANES = "plane_steps plane_width plane_origin plane_size plane_pixels plane_count"
# The stages whose outputs it takes, where -1 is the chain's input and -2 is none.
_LINKS = "source shortcut"
# `forward`, `backward` and `scalars` are addresses. The others are counts, or else a flag.
_NEURONS = """forward backward scalars variables variable_size kept_values constants first_tensor
    rests"""
# Offsets, in floats, into a worker's scratch space and gradients, and a sample's state and drives.
_OFFSETS = """constants_at activity_at skips_at input_onsets_at input_ends_at output_onsets_at
    output_ends_at shortcut_onsets_at shortcut_ends_at column_onsets_at column_starts_at
    pixel_ends_at pixel_weights_at bounds_at weight_offsets_at sources_at feedback_at
    history_starts_at history_at output_at output_gradient_at spare_row_at temporary_at
    weight_gradient_at feedback_gradient_at constant_gradient_at state_at saved_at
    mean_gradient_at mean_row_at planes_at slots_at channel_ends_at
    cell_inputs_at cell_offsets_at masks_at"""
STAGE = np.dtype(
    [(name, np.int64) for name in f"{_GEOMETRY} {_PLANES} {_LINKS} {_NEURONS} {_OFFSETS}".split()]
    + [("pool_scale", float)]
)
CHAIN_INPUT, NO_STAGE = -1, -2
# The order of a stage's tensors. From `BIAS` on, these are also rows of its table of constants.
WEIGHTS, FEEDBACK, BIAS, FIRST_CONSTANT = range(4)
OUTPUT_SCALE = 0


class Job(NamedTuple):
    """Each buffer has one row per sample or per worker. An address of zero means no buffer."""

    workers: int
    samples: int
    stage_count: int
    stages: int
    # For each of the stages' tensors: its address, and 1 if it has a value for each channel.
    addresses: int
    per_channel: int
    scratch: int
    scratch_size: int
    state_size: int
    inputs: int
    first_states: int
    # Written by the forward pass. The backward pass finds their gradients here.
    outputs: int
    output_size: int
    last_states: int
    rates: int
    # Skip pixels before their first input. Needs a zero state, and no gradient for the input.
    skips_silent: int = 0
    saved_drives: int = 0
    saved_size: int = 0
    # Used only by the backward pass. It takes `group` samples together, each with a scratch space.
    group: int = 1
    transposed_weights: int = 0  # two for each stage: its weights and its feedback
    input_gradients: int = 0
    state_gradients: int = 0
    gradients: int = 0
    gradient_size: int = 0


_JOB = np.dtype([(name, np.int64) for name in Job._fields])


@instruction(from_dtype(_JOB), types.int64)
def job_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.ArrayType(ir.IntType(8), _JOB.itemsize).as_pointer())


@instruction(from_dtype(STAGE), types.int64, types.int64)
def stage_at(builder: Any, table: Any, index: Any) -> Any:
    rows = builder.inttoptr(table, ir.ArrayType(ir.IntType(8), STAGE.itemsize).as_pointer())
    return builder.gep(rows, [index])


@instruction(types.CPointer(types.int64), types.int64, types.int64)
def addresses_at(builder: Any, table: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(table, ir.IntType(64).as_pointer()), [index])


@instruction(
    types.int64,
    *(
        types.int64,
        from_dtype(STAGE),
        float_pointer,
        types.int64,
        *[float_pointer] * 4,
        types.int64,
    ),
)
def call_neurons(builder: Any, address: Any, *arguments: Any) -> Any:
    """Call a stage's `forward` or `backward`, which `spiking.nn.cpu.neurons` compiled."""
    signature = ir.FunctionType(ir.IntType(64), [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


@kernel
def spare_state(job: Any, scratch: Any) -> Any:
    """The end of a scratch space, which holds the replay's state and then its gradient."""
    return scratch + (job.scratch_size - job.state_size)
