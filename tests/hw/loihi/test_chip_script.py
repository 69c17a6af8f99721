"""The script's branch for the chip, with Lava mocked. Intel's extension is not public."""

import runpy
import sys
from unittest.mock import MagicMock

import h5py
import numpy as np
import pytest

from hw.loihi.lava import SCRIPTS

MODULES = (
    "lava.lib.dl.netx",
    "lava.lib.dl.netx.blocks.models",
    "lava.magma.core.decorator",
    "lava.magma.core.run_conditions",
    "lava.magma.core.run_configs",
    "lava.magma.core.sync.protocols.loihi_protocol",
    "lava.proc.atrlif.process",
    "lava.proc.dense.process",
    "lava.proc.rf_iz.process",
    "lava.proc.sdn.process",
    "lava.proc.io",
    "lava.proc.embedded_io.spike",
    "lava.utils.system",
)


@pytest.mark.parametrize(
    ("shape", "adapter"), [((5, 4, 2), "PyToN3ConvAdapter"), ((40,), "PyToNxAdapter")]
)
def test_the_input_adapter_suits_the_first_layer(monkeypatch, tmp_path, shape, adapter):
    lava = MagicMock()
    for name in MODULES:
        monkeypatch.setitem(sys.modules, name, lava)
    net = MagicMock()
    lava.hdf5.Network = type(
        "Loader", (), {"__new__": lambda *_, **__: net, "get_neuron_params": None}
    )
    net.inp.shape, net.reset_interval, net.__len__.return_value = shape, 4, 1
    lava.sink.RingBuffer.return_value.data.get.return_value = np.zeros((3, 5))
    with h5py.File(tmp_path / "network.net", "w") as file:
        file.attrs.update(reset_interval=4, input_delays=[0])

    run = runpy.run_path(str(SCRIPTS / "run_network.py"))["run"]
    run(tmp_path / "network.net", np.ones((1, 4, 2, 4, 5), int))
    getattr(lava, adapter).assert_called_once_with(shape=shape, num_message_bits=16)
    getattr(lava, adapter).return_value.out.connect.assert_called_once_with(net.inp)
