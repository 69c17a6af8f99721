import nir
import numpy as np
import pytest
import torch
from snntorch import utils

import spiking
from spiking import SpikingError, interop, nn
from spiking.nn import Network
from spiking.nn.parts import Delay
from tests.delayed_networks import FORMS, STEPS, delayed_network
from tests.spiking.interop.networks import (
    SHAPE,
    TIMING,
    assert_same,
    counts,
    lively,
    run_hidden,
    run_ours,
    run_with_state,
)
from tests.spiking.interop.test_nir import IMPORTERS
from tests.tiny import HEIGHT, WIDTH, column

each_form = pytest.mark.parametrize("form", FORMS)


@each_form
def test_snntorch_gives_our_spikes_again_after_its_own_reset(form):
    network, x = delayed_network(form)
    theirs, expected = interop.to_snntorch(network), run_ours(network, x)
    for batch in (3, 3, 1):
        utils.reset(theirs)
        assert_same(run_hidden(theirs, x[:batch]), expected[:batch])
    again = interop.from_snntorch(theirs, network.input_shape, 1000, STEPS)
    assert_same(run_ours(again, x), expected)


@each_form
def test_norse_gives_our_spikes(form):
    network, x = delayed_network(form)
    theirs, expected = interop.to_norse(network), run_ours(network, x)
    assert_same(run_with_state(theirs, x), expected)
    assert_same(run_ours(interop.from_norse(theirs, network.input_shape, 1000, STEPS), x), expected)


@each_form
def test_delays_survive_a_nir_file(form, tmp_path):
    network, x = delayed_network(form)
    interop.write_nir(tmp_path / "network.nir", network)
    nir.read(tmp_path / "network.nir")  # with the package's own check of every shape
    again = interop.from_nir(tmp_path / "network.nir")
    assert list(again.layers) == list(network.layers)
    assert_same(run_ours(again, x), run_ours(network, x))


def test_many_taps_biases_groups_and_pooling_after_a_delay_survive_a_nir_file(tmp_path):
    layers = (
        *(nn.Delay([1, 0]), nn.Conv2d(4, 4, 3, groups=2)),
        *(nn.Delay(range(12)), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(288, 5), nn.LIF()),
        *(nn.Delay([3]), nn.Linear(5, 4), nn.LeakyReadout()),
    )
    network = Network.from_module(lively(nn.Sequential(*layers)), SHAPE, **TIMING)
    interop.write_nir(tmp_path / "network.nir", network, dt=0.003)
    nir.read(tmp_path / "network.nir")
    again = interop.from_nir(tmp_path / "network.nir")
    assert again.layers["2"] == Delay(tuple(range(12)))
    assert_same(run_ours(again, counts()), run_ours(network, counts()))


def test_each_tap_is_a_nir_branch_with_its_own_weights_and_the_bias_counts_once():
    dense = nn.Linear(4, 1)
    dense.load_state_dict({"weight": torch.tensor([[1.0, 2, 3, 4]]), "bias": torch.tensor([5.0])})
    module = nn.Sequential(nn.Delay([0, 3]), dense)
    graph = interop.to_nir(Network.from_module(module, (2,), **TIMING), dt=0.5)
    paths = [("input", f"0_tap{tap}", f"1_tap{tap}", "output") for tap in (0, 1)]
    assert set(graph.edges) == {path[at : at + 2] for path in paths for at in range(3)}
    found = [
        [array.tolist() for array in (late.delay, share.weight, share.bias)]
        for late, share in (map(graph.nodes.get, path[1:3]) for path in paths)
    ]
    assert found == [[[0, 0], [[1, 2]], [5]], [[1.5, 1.5], [[3, 4]], [0]]]


def test_a_lone_nir_delay_is_read():
    network = interop.from_nir(
        nir.NIRGraph.from_list(nir.Delay(np.float32([0.002]))), dt=1e-3, **TIMING
    )
    assert run_ours(network, torch.arange(1.0, 5).view(1, 4, 1)).ravel().tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("seconds", [[1, 2], [0.5, 0.5], [-1, -1], [np.nan, 1]])
def test_nir_delays_that_are_not_one_whole_number_of_steps_are_refused(seconds):
    with pytest.raises(SpikingError, match=r"'delay'.*one whole number of steps"):
        interop.from_nir(nir.NIRGraph.from_list(nir.Delay(np.array(seconds))), dt=1, **TIMING)


@pytest.mark.parametrize("after", [[], [nn.LIF(), nn.Linear(4, 1)]])
def test_a_delay_with_no_weights_after_it_is_not_written_as_nir(after):
    with pytest.raises(SpikingError, match=r"'0'.*only before weights"):
        interop.to_nir(Network.from_module(nn.Sequential(nn.Delay([0, 1]), *after), (2,), **TIMING))


@pytest.fixture(scope="module")
def trained():
    inputs = 2 * 2 * HEIGHT * WIDTH
    first = nn.Flatten(), nn.Delay([0, 1]), nn.Linear(inputs, 16), nn.LIF()
    module = lively(nn.Sequential(*first, nn.Delay([0, 2]), nn.Linear(32, 4), nn.LIF()))
    source = Network.from_module(module, (2, HEIGHT, WIDTH), 2500, 4)
    clips, labels = [column(x, seed=seed) for seed in range(4) for x in (1, 9)], ["a", "b"] * 4
    untrained = spiking.model("network", source=source, classes=tuple(np.unique(labels)), epochs=2)
    return untrained.fit(clips, labels), clips, labels


def test_a_model_file_keeps_the_delays(trained, tmp_path):
    model, clips, _ = trained
    model.save(tmp_path / "m.safetensors")
    loaded = spiking.load(tmp_path / "m.safetensors")
    assert loaded.network().layers["4"] == Delay((0, 2))
    np.testing.assert_array_equal(loaded.predict_proba(clips), model.predict_proba(clips))


@pytest.mark.parametrize("export", [interop.to_snntorch, interop.to_norse])
def test_a_wrapped_export_starts_each_clip_from_rest_and_counts_no_delay_as_neurons(
    trained, export
):
    model, clips, labels = trained
    module = export(model.network())
    wrapped = spiking.model("torch", module=module, steps=4, epochs=1).fit(clips, labels)
    np.testing.assert_array_equal(wrapped.predict_proba(clips), wrapped.predict_proba(clips))
    assert list(wrapped.costs(clips).firing_rates) == ["3", "6"]
    assert wrapped.network().layers["4"] == Delay((0, 2))


@pytest.mark.filterwarnings("ignore:nirtorch.load")
@pytest.mark.parametrize("library", IMPORTERS)
def test_their_nir_importers_stop_at_a_delay_and_do_not_drop_it(library):
    graph = interop.to_nir(delayed_network("dense")[0])
    with pytest.raises((ValueError, KeyError), match=r"Delay|2_tap0"):
        IMPORTERS[library](graph)
