"""The child process of `hw.loihi.lava`: runs FOLDER/network.net, and records its last COUNT layers.

    python record_layers.py FOLDER COUNT

It reads inputs.npy, and writes spikes.npz with each layer's spikes and the seconds that they took.
"""

import os
import signal
import sys
import traceback
from multiprocessing import resource_tracker
from pathlib import Path
from threading import Thread
from time import perf_counter
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from run_network import as_windows, load


class Recorder(AbstractProcess):
    """Writes spikes to a mapped file, because Lava's own sink returns only 30,000 values/s."""

    def __init__(self, path: Path, shape: tuple[int, ...], steps: int, dtype: type) -> None:
        super().__init__(path=path)
        self.spikes = InPort(shape)
        self.recorded = np.lib.format.open_memmap(path, "w+", dtype, (steps, *shape[::-1]))


@implements(proc=Recorder, protocol=LoihiProtocol)
@requires(CPU)
class RecorderModel(PyLoihiProcessModel):
    spikes: Any = LavaPyType(PyInPort.VEC_DENSE, np.int32)

    def __init__(self, parameters: Any) -> None:
        super().__init__(parameters)
        self.recorded = np.load(parameters["path"], "r+")

    def run_spk(self) -> None:
        self.recorded[self.time_step - 1] = self.spikes.recv().T


def record(folder: Path, count: int) -> None:
    windows = np.load(folder / "inputs.npy")
    net, player = load(folder / "network.net", windows)
    player.s_out.connect(net.inp)
    steps, recorders = player.data.shape[-1], {}
    for delay, layer in list(enumerate(net.layers, 1))[-count:]:
        dtype = np.int32 if layer.output_message_bits else bool
        recorders[delay] = Recorder(folder / f"{delay}.npy", layer.out.shape, steps, dtype)
        layer.out.connect(recorders[delay].spikes)
    models = dict.fromkeys(recorders.values(), RecorderModel)
    config = Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=models)
    net.run(RunSteps(1), config)
    started = perf_counter()
    net.run(RunSteps(steps - 1), config)
    seconds = perf_counter() - started
    net.stop()
    spikes = (as_windows(one.recorded, delay, net, windows) for delay, one in recorders.items())
    np.savez(folder / "spikes.npz", *spikes, seconds=seconds)


def end_with_parent() -> None:
    """Standard input is a pipe that closes when the parent exits, for whatever reason."""
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)


if __name__ == "__main__":
    # One tracker for all of Lava's processes. It survives SIGTERM, and frees their shared memory.
    resource_tracker.ensure_running()
    Thread(target=end_with_parent, daemon=True).start()
    try:
        record(Path(sys.argv[1]), int(sys.argv[2]))
    except Exception:
        traceback.print_exc()
        os.killpg(0, signal.SIGTERM)  # after an error, Lava hangs both in stop() and at exit
