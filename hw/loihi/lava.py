"""Running a network in Lava's fixed-point simulator, in a child process.

lava-dl builds the Lava processes from the netx file, so a match also verifies that file.
"""

import math
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hw.loihi.chip import ChipNetwork
from hw.loihi.environment import lava_python
from hw.loihi.netx import write_netx
from spiking.errors import SpikingError
from spiking.utils.files import PathLike

SCRIPTS = Path(__file__).with_name("scripts")
TIME_LIMIT_S = 900.0

# Lava holds all the input of a run as 32-bit integers.
_VALUES_PER_RUN = 2**26
_SECONDS_PER_PRODUCT, _SECONDS_PER_LAYER = 4e-9, 1e-3
_RESET_SLOWDOWN = 3  # a layer then has up to five processes instead of two
_GRACE_S = 10


class LavaRun(NamedTuple):
    """Each recorded layer's `(window, time, *shape)` spikes, and the time without start-up."""

    spikes: list[np.ndarray]
    seconds: float


def estimated_seconds(network: ChipNetwork) -> float:
    """Lava's approximate time per window. It convolves at every pixel, whatever the stride."""
    products = sum(
        layer.synapses.weight.size * math.prod(source[1:] if layer.shape[1:] else ())
        for layer, source in zip(network.layers, network.input_shapes, strict=True)
    )
    connections = 1
    for layer in network.layers[1:]:
        # At every step, `DelayDense` builds a weight matrix for each delay up to its own.
        taps = layer.delay.steps
        products += layer.synapses.weight.size // len(taps) * sum(taps)
        connections += len(taps)
    products += sum(layer.recurrent_weights for layer in network.layers)
    connections *= 1 if network.resets_itself else _RESET_SLOWDOWN
    step = _SECONDS_PER_PRODUCT * products + _SECONDS_PER_LAYER * connections
    return step * network.reset_interval


def _windows_per_run(network: ChipNetwork) -> int:
    """Lava is restarted after this many windows, to bound its memory."""
    widest = max(math.prod(network.input_shapes[0]), *(layer.neurons for layer in network.layers))
    return max(_VALUES_PER_RUN // (widest * network.reset_interval), 1)


def run_lava(
    network: ChipNetwork,
    windows: ArrayLike,
    *,
    hidden: bool = True,
    python: PathLike | None = None,
    time_limit_s: float = TIME_LIMIT_S,
) -> LavaRun:
    """Run a quantised network in Lava's fixed-point simulator.

    Parameters
    ----------
    network : ChipNetwork
    windows : integer array of shape (window, time, *input_shape)
        Each window starts from rest.
    hidden : bool, default=True
        Record every layer. If False, only the output layer is recorded.
    python : path, optional
        The Python 3.10 used to install Lava.
    time_limit_s : float, default=900
        The time limit in seconds.

    Returns
    -------
    LavaRun
    """
    inputs, interpreter = network.checked(windows), lava_python(python)
    layers = network.layers if hidden else network.layers[-1:]
    spikes = [np.zeros((*inputs.shape[:2], *layer.shape), layer.spike_type) for layer in layers]
    seconds, deadline, size = 0.0, monotonic() + time_limit_s, _windows_per_run(network)
    with TemporaryDirectory(prefix="spiking-lava-") as name:
        folder = Path(name)
        write_netx(network, folder / "network.net")
        script = SCRIPTS / "record_layers.py"
        command = list(map(str, (interpreter, "-E", script, folder, len(layers))))
        for start in range(0, len(inputs), size):
            np.save(folder / "inputs.npy", inputs[start : start + size])
            try:
                _run_child(command, deadline - monotonic())
            except subprocess.TimeoutExpired:
                raise SpikingError(
                    f"Lava was stopped after {time_limit_s:g} s. Give it fewer clips with "
                    "--lava-clips, or more time with --lava-time."
                ) from None
            with np.load(folder / "spikes.npz") as stored:
                seconds += float(stored["seconds"])
                for index, recorded in enumerate(spikes):
                    recorded[start : start + size] = stored[f"arr_{index}"]
    return LavaRun(spikes, seconds)


def _run_child(command: list[str], time_limit_s: float) -> None:
    """Lava's processes all inherit the output pipe, so it closes only when all have exited."""
    read_end, write_end = os.pipe()
    try:
        child = subprocess.Popen(
            command,
            stdin=read_end,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            output = child.communicate(timeout=time_limit_s)[0]
        except BaseException:
            _kill_process_group(child)
            raise
    finally:
        os.close(read_end)
        os.close(write_end)
    if child.returncode:
        lines = output.decode(errors="replace").splitlines()
        tail = "\n".join([line for line in lines if "resource_tracker" not in line][-8:])
        raise SpikingError(f"Lava failed. Its last lines were:\n{tail}")


def _kill_process_group(child: "subprocess.Popen[bytes]") -> None:
    """SIGTERM comes first, because Python's resource tracker survives it to free shared memory."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal_number)
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=_GRACE_S)
            return
