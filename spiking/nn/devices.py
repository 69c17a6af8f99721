"""Whether a GPU, and Triton on it, really work. Each is tried once, with a tiny kernel."""

import warnings
from functools import cache
from importlib.util import find_spec

import torch


def cuda_is_usable() -> bool:
    """Whether torch can run its kernels on the current CUDA device.

    `torch.cuda.is_available()` is also true for a GPU that this build of torch has no kernels for.
    In that case this function warns once, with the cause, and returns False. It initialises CUDA,
    so call `torch.cuda.set_device` first if you use that.

    Returns
    -------
    bool
    """
    return torch.cuda.is_available() and _runs_torch_kernels()


@cache
def _runs_torch_kernels() -> bool:
    try:
        torch.ones(1, device="cuda").item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        if "out of memory" in str(error):
            return True  # a full GPU is reported by the job itself, not hidden by using the CPU
        warnings.warn(
            f"torch cannot run on this GPU ({_first_line(error)}). To use it, install a build of "
            "torch that supports it: see https://pytorch.org/get-started/locally/.",
            stacklevel=3,
        )
        return False
    return True


@cache
def triton_is_usable(device: torch.device) -> bool:
    """Triton builds its launcher at run time, which needs a C compiler and Python's headers."""
    if find_spec("triton") is None or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    rows = torch.ones(1, 1, dtype=torch.float32, device=device)
    try:
        from spiking.nn.gpu.norm import mean_and_variance

        with torch.cuda.device_of(rows):
            mean_and_variance(rows)
    except Exception as error:  # the compiler, the linker and Triton each raise their own types
        warnings.warn(
            f"Triton cannot compile kernels here ({_first_line(error)}), so spiking layers run in "
            "plain torch, which is slower. Triton needs a C compiler and Python's header files.",
            stacklevel=1,
        )
        return False
    return True


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
