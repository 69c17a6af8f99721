"""Running a job on several threads, safely beside forked processes and Python threads."""

import os
import sys
from array import array
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, Popen
from threading import Lock
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache

from spiking.nn.cpu.job import Job
from spiking.nn.cpu.passes import run_worker
from spiking.nn.cpu.vectors import instruction
from spiking.utils import simd
from spiking.utils.hashing import source_digest
from spiking.utils.parallel import core_count

_IMPORTING_PID = os.getpid()
# One of Numba's thread pools aborts when two Python threads enter it at once.
_POOL_LOCK = Lock()
_compilers: list[Popen[bytes]] = []


def worker_count(samples: int) -> int:
    """The thread count, or 1 in a forked process, where OpenMP would abort."""
    if samples == 1 or os.getpid() != _IMPORTING_PID:
        return 1
    return min(samples, _threads())


def _threads() -> int:
    """torch's number, where it is in use, and else Numba's."""
    torch = sys.modules.get("torch")
    return int(torch.get_num_threads() if torch else numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def run(job: Job) -> None:
    fields = array("q", job)
    if job.workers == 1:
        _compiled_worker().ctypes(fields.buffer_info()[0], 0)
        return
    with _POOL_LOCK:
        threads = _threads()
        pool_size = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        numba.set_num_threads(min(job.workers, pool_size))
        _run_workers(_compiled_worker().address, fields.buffer_info()[0], job.workers)
        # Numba shares OpenMP with torch, and changes its thread count on starting.
        if _threads() != threads:
            sys.modules["torch"].set_num_threads(threads)


def start_compiling() -> None:
    """If the kernel is not in the cache, have a second process put it there in the meantime."""
    worker = _named_worker()
    folder = Path(FunctionCache(worker).cache_path)
    if _compilers or core_count() == 1 or any(folder.glob(f"*{worker.__qualname__}*")):
        return
    command = [sys.executable, "-P", "-c", f"import {__name__} as own; own._compiled_worker()"]
    _compilers.append(Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL))


@cache
def _compiled_worker() -> Any:
    for process in _compilers:
        process.wait()
    return numba.cfunc("void(int64, int64)", cache=True, error_model="numpy")(_named_worker())


@cache
def _named_worker() -> Any:
    # Numba invalidates a cached kernel only when its own file changes. This one spans many files,
    # and a stale copy would misread the layout, so their digest is part of the cache key.
    code = source_digest([Path(simd.__file__), Path(__file__).parent])
    run_worker.__qualname__ = f"run_worker_{code}"
    return run_worker


@instruction(types.void, types.int64, types.int64, types.int64)
def _call(builder: Any, address: Any, *arguments: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


@numba.njit(parallel=True, nogil=True, cache=True)
def _run_workers(worker_address: int, job_address: int, workers: int) -> None:
    # Calling by address keeps the compiler from building the whole kernel a second time.
    for worker in numba.prange(workers):
        _call(worker_address, job_address, numba.int64(worker))
