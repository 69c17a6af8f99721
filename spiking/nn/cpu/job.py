"""The argument of the kernel: a record of sizes and addresses."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from spiking.nn.cpu.layout import STAGE
from spiking.nn.cpu.vectors import instruction


class Job(NamedTuple):
    """Each buffer has one row per sample or per worker. An address of zero means no buffer."""

    workers: int
    samples: int
    stage_count: int
    stages: int
    addresses: int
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
    # Skip pixels before their first input. Needs a zero state, and gradients for weights only.
    skips_silent: int = 0
    saved_drives: int = 0
    saved_size: int = 0
    # Used only by the backward pass.
    transposed_weights: int = 0
    learns_decay: int = 0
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
