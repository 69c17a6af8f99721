import sys

import nir
import numpy as np
import pytest
import snntorch
import torch
from norse import torch as norse
from snntorch.export_nir import export_to_nir
from snntorch.import_nir import import_from_nir
from spikingjelly.activation_based import functional, neuron, nir_exchange

from spiking import SpikingError, nn
from spiking.interop import from_nir, to_nir, write_nir
from spiking.nn import Network
from spiking.nn.parts import Dense
from tests.spiking.interop.networks import (
    BY_CHANNEL,
    READOUTS,
    SHAPE,
    TIMING,
    ZERO_RESET,
    assert_same,
    counts,
    each,
    layers_around,
    lively,
    our_network,
    run_hidden,
    run_ours,
    run_with_state,
)

IMPORTERS = {
    "snntorch": import_from_nir,
    "norse": lambda graph: norse.from_nir(graph, dt=1e-4, ignore_warnings=True),
    "spikingjelly": nir_exchange.import_from_nir,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "network.nir"


def assert_survives(network, path, **options):
    write_nir(path, network, **options)
    nir.read(path)  # with the package's own check of every shape
    again = from_nir(path)
    assert (again.input_shape, again.step_us, again.steps) == (SHAPE, 1000, 12)
    assert list(again.layers) == list(network.layers)
    assert_same(run_ours(again, counts()), run_ours(network, counts()))


@pytest.mark.parametrize(**each(ZERO_RESET))
def test_our_neurons_survive_a_file(make, path):
    assert_survives(our_network(make()), path)


@pytest.mark.parametrize(**each(READOUTS))
def test_readouts_and_sum_pooling_survive_a_file_with_another_dt(make, path):
    pool = nn.AvgPool2d(2, divisor_override=1)
    assert_survives(our_network(nn.LIF(), make(), pool), path, dt=0.003)


def test_a_grouped_and_dilated_convolution_survives_a_file(path):
    layers = nn.Sequential(nn.LIF(0.7), nn.Conv2d(2, 6, 3, (1, 2), (2, 1), 2, groups=2), nn.LIF())
    assert_survives(Network.from_module(lively(layers), SHAPE, **TIMING), path)


@pytest.mark.parametrize("neurons", ["lif", "current"])
@pytest.mark.parametrize("library", IMPORTERS)
def test_their_importers_get_our_spikes(library, neurons, path):
    pool = nn.AvgPool2d(2, divisor_override=1 if library == "norse" else None)
    network, x = our_network(ZERO_RESET[neurons](), pool=pool), counts(batch=1)
    # As in `snn`, whose last layer has the name that NIR's own last node usually has.
    names = "conv", "lif", "pool", "flatten", "dense", "output"
    layers = dict(zip(names, network.layers.values(), strict=True))
    write_nir(path, Network(layers, SHAPE, **TIMING))
    got = run_with_state(IMPORTERS[library](nir.read(path)), x)
    # Two of the three flatten the batch away.
    assert_same(got if got.ndim == 3 else got.T[None], run_ours(network, x))


def test_snntorchs_importer_gets_our_spikes_with_a_decay_for_each_channel():
    network, x = our_network(nn.LIF(BY_CHANNEL)), counts(batch=1)
    assert_same(run_with_state(import_from_nir(to_nir(network)), x).T[None], run_ours(network, x))


def test_a_neuron_with_no_leak_first_fires_at_step_17(path):
    write_nir(path, Network.from_module(nn.LIF(1.0), (1,), 1000, 20))
    x = torch.full((1, 20, 1), 0.0625)
    assert run_ours(from_nir(path), x).flatten().nonzero().tolist() == [[16]]
    in_norse = run_with_state(IMPORTERS["norse"](nir.read(path)), x)
    assert in_norse.flatten().nonzero().tolist() == [[16]]


def assert_reads(graph, path, expected, shape, dt):
    nir.write(path, graph)
    assert_same(run_ours(from_nir(path, dt=dt, **TIMING), counts(shape=shape)), expected)


def test_a_file_from_snntorch_gives_its_spikes(path):
    def each_neuron(value, *shape):
        return torch.full(shape, value)

    reset = {"reset_mechanism": "zero", "reset_delay": False, "init_hidden": True}
    hidden = snntorch.Leaky(each_neuron(0.8, 4, 6, 8), each_neuron(1.0, 4, 6, 8), **reset)
    output = snntorch.Synaptic(*(each_neuron(v, 6) for v in (0.5, 0.7, 1.0)), output=True, **reset)
    theirs = lively(torch.nn.Sequential(*layers_around(hidden, output)))
    expected = run_hidden(theirs, counts())
    graph = export_to_nir(theirs, torch.zeros(1, *SHAPE), ignore_dims=[0])
    assert_reads(graph, path, expected, SHAPE, dt=1e-4)


def test_a_file_from_norse_gives_its_spikes(path):
    def cell(size):
        constants = (torch.full((size,), value) for value in (300.0, 0.0, 0.5, 0.0))
        return norse.LIFBoxCell(norse.LIFBoxParameters(*constants))

    theirs = norse.SequentialState(torch.nn.Linear(9, 7), cell(7), torch.nn.Linear(7, 9), cell(9))
    expected = run_with_state(lively(theirs, spread=4), counts(shape=(9,)))
    assert_reads(norse.to_nir(theirs, torch.zeros(9), dt=1), path, expected, (9,), dt=1e-3)
    with pytest.raises(SpikingError, match="at least the time step"):
        from_nir(norse.to_nir(theirs, torch.zeros(9)), dt=1e-3, **TIMING)


def test_a_file_from_spikingjelly_gives_its_spikes(path):
    theirs = lively(torch.nn.Sequential(*layers_around(neuron.LIFNode(3.0), neuron.IFNode())), 1)
    expected = run_hidden(theirs, counts())
    functional.reset_net(theirs)
    graph = nir_exchange.export_to_nir(theirs, torch.zeros(1, *SHAPE))
    assert_reads(graph, path, expected, SHAPE, dt=1e-4)


def test_inner_graphs_scales_and_same_padding_are_read():
    convolution = nir.Conv2d((3, 4), np.ones((1, 1, 3, 3)), 1, "same", 1, 1, np.zeros(1))
    inner = nir.NIRGraph.from_list(convolution, nir.Scale(np.full((1, 3, 4), 0.5)))
    network = from_nir(nir.NIRGraph.from_list(inner, type_check=False), dt=1, **TIMING)
    output = run_ours(network, torch.ones(1, 1, 1, 3, 4))
    assert output.squeeze().tolist() == [[2, 3, 3, 2], [3, 4.5, 4.5, 3], [2, 3, 3, 2]]


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (nn.LIF(reset="subtract"), "subtractive"),
        (nn.MaxPool2d(2), "sum and by mean"),
        (nn.Conv2d(2, 2, (1, 3)), "not square"),
    ],
)
def test_what_nir_lacks_is_refused_by_name(layer, cause):
    with pytest.raises(SpikingError, match=f"'0'.*{cause}"):
        to_nir(Network.from_module(layer, SHAPE, **TIMING))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("in-a a-b a-out", "'b'.*neither leads to the Output"),
        ("in-a a-out", "'b'.*no path leads to it"),
        ("in-a a-c c-out", "'c'.*no such node"),
        ("in-a a-b b-out", "'b'.*Threshold"),
    ],
)
def test_graphs_with_stray_or_unknown_nodes_are_refused_by_name(edges, message):
    nodes = {"in": nir.Input([2]), "a": nir.Linear(np.eye(2)), "b": nir.Threshold(np.ones(2))}
    pairs = [tuple(edge.split("-")) for edge in edges.split()]
    graph = nir.NIRGraph(nodes | {"out": nir.Output([2])}, pairs, type_check=False)
    with pytest.raises(SpikingError, match=message):
        from_nir(graph, dt=1, **TIMING)


def test_a_foreign_files_time_step_is_never_guessed(path):
    nir.write(path, nir.NIRGraph.from_list(nir.Linear(np.eye(2))))
    with pytest.raises(SpikingError, match=r"network\.nir.*Give dt, steps\."):
        from_nir(path, step_us=1000)


@pytest.mark.parametrize("share", [0, 0.5])
def test_missing_and_cut_off_files_are_named(path, share):
    with pytest.raises(SpikingError, match=r"network\.nir does not exist"):
        from_nir(path)
    write_nir(path, our_network(nn.LIF()))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(SpikingError, match=r"network\.nir is not a whole"):
        from_nir(path)


def test_a_missing_package_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "nir", None)
    with pytest.raises(SpikingError, match=r"pip install '\.\[nir\]'"):
        to_nir(our_network(nn.LIF()))


@pytest.mark.parametrize("leaks", [False, True])
def test_a_graph_that_counts_time_in_steps_is_refused_with_the_dt_that_works(leaks):
    one = np.ones(1)
    neurons = nir.LIF(20 * one, 20 * one, 0 * one, one) if leaks else nir.IF(one, one)
    graph = nir.NIRGraph.from_list(nir.Linear(np.full((1, 1), 0.6)), neurons)
    for dt in (1e-4, 1e-3):
        with pytest.raises(SpikingError, match="give dt=1"):
            from_nir(graph, dt=dt, step_us=1000, steps=4)
    network = from_nir(graph, dt=1, step_us=1000, steps=4)
    assert network.to_module()(torch.ones(1, 4, 1))[0].flatten().tolist() == [0, 1, 0, 1]


def test_weights_that_make_up_for_a_small_dt_are_accepted():
    graph = nir.NIRGraph.from_list(nir.Linear(np.full((1, 1), 600)), nir.IF(np.ones(1), np.ones(1)))
    network = from_nir(graph, dt=1e-3, step_us=1000, steps=4)
    assert network.to_module()(torch.ones(1, 4, 1))[0].flatten().tolist() == [0, 1, 0, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on file size")
def test_a_full_disk_is_an_error_and_keeps_the_old_file(tmp_path):
    import resource

    weight = np.random.default_rng(0).random((100, 100), np.float32)
    network, path = Network({"dense": Dense(weight)}, (100,), 1000, 4), tmp_path / "a.nir"
    path.write_text("good")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(SpikingError, match=r"a\.nir: File too large"):
            write_nir(path, network)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "good"
