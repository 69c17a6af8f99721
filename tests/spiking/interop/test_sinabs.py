import h5py
import numpy as np
import pytest
import torch

from spiking import nn
from spiking.errors import SpikingError
from spiking.interop import from_nir, from_sinabs, to_sinabs, write_nir
from spiking.nn import Network
from tests.spiking.interop.networks import (
    BY_CHANNEL,
    NEURONS,
    READOUTS,
    SHAPE,
    TIMING,
    assert_same,
    counts,
    each,
    layers_around,
    lively,
    our_network,
    run_ours,
)

sinabs = pytest.importorskip("sinabs")
theirs, firing = sinabs.layers, sinabs.activation
STEPS = {"num_timesteps": TIMING["steps"]}
IAFS = {
    "iaf": nn.IAF,
    "iaf by channel": lambda: nn.IAF(BY_CHANNEL, lowest=-0.25),
    "one spike": lambda: nn.IAF(0.5, levels=1),
    "two spikes": lambda: nn.IAF(0.25, levels=2, lowest=-np.inf),
}
THEIRS = {
    "iaf": lambda: theirs.IAFSqueeze(**STEPS),
    "speck": lambda: theirs.IAFSqueeze(min_v_mem=-1.0, **STEPS),
    "converted": lambda: theirs.IAFSqueeze(spike_fn=firing.SingleSpike, min_v_mem=-1.0, **STEPS),
    "lif": lambda: theirs.LIFSqueeze(tau_mem=3.0, spike_fn=firing.SingleSpike, **STEPS),
    "current": lambda: theirs.LIFSqueeze(
        tau_mem=3.0,
        tau_syn=2.0,
        spike_fn=firing.SingleSpike,
        reset_fn=firing.MembraneReset(),
        norm_input=False,
        **STEPS,
    ),
}


def run_sinabs(module, x):
    sinabs.reset_states(module)
    output = module(x.flatten(0, 1))
    output = output[0] if isinstance(output, tuple) else output
    return output.detach().unflatten(0, x.shape[:2])


def test_iaf_by_hand():
    spikes, state = nn.IAF()(torch.tensor([0.5, 2.75, -5, 1.5, 0.5]).reshape(1, 5, 1))
    assert spikes.flatten().tolist() == [0, 3, 0, 0, 1]
    assert state.voltage.item() == 0


@pytest.mark.parametrize(**each(NEURONS | IAFS))
def test_sinabs_gives_our_spikes_and_they_come_back(make):
    network, x = our_network(make()), counts()
    assert_same(run_sinabs(module := to_sinabs(network), x), run_ours(network, x))
    assert_same(run_ours(from_sinabs(module, SHAPE, **TIMING), x), run_ours(network, x))


@pytest.mark.parametrize(**each(READOUTS))
def test_readouts(make):
    network, x = our_network(nn.LIF(), make()), counts()
    assert_same(run_sinabs(to_sinabs(network), x), run_ours(network, x))


@pytest.mark.parametrize(**each(THEIRS))
def test_we_give_the_spikes_of_sinabs(make):
    module = lively(torch.nn.Sequential(*layers_around(make(), make(), theirs.SumPool2d(2))))
    x = counts()
    assert_same(run_ours(from_sinabs(module, SHAPE, **TIMING), x), run_sinabs(module, x))


def test_sinabs_reads_our_nir_file(tmp_path):
    network, x = our_network(nn.IAF(), nn.IAF(0.5)), counts()
    write_nir(path := tmp_path / "iaf.nir", network)
    with h5py.File(path) as file:  # nir 1.0.4 knows no other fields
        fields = {frozenset(n) for n in file["node/nodes"].values() if n["type"][()] == b"IF"}
    assert fields == {frozenset({"type", "r", "v_threshold"})}
    nir = pytest.importorskip("nir")
    module = sinabs.nir.from_nir(nir.read(path), **STEPS)
    assert_same(run_sinabs(module, x), run_ours(network, x))
    assert_same(run_ours(from_nir(path), x), run_ours(network, x))


def test_what_has_no_counterpart_is_refused():
    with pytest.raises(SpikingError, match="no Izhikevich"):
        to_sinabs(our_network(nn.Izhikevich()))
    delayed = nn.Sequential(nn.Delay([0, 1]), nn.Linear(4, 2), nn.LIF())
    with pytest.raises(SpikingError, match="memory=0"):
        to_sinabs(Network.from_module(delayed, (2,), **TIMING))
    with pytest.raises(SpikingError, match="must be IAF"):
        from_sinabs(torch.nn.Sequential(theirs.LIF(tau_mem=2.0)), SHAPE, **TIMING)
