"""Recurrent layers and residual branches in every format, and in the "network" model."""

from collections import defaultdict
from itertools import product

import nir
import numpy as np
import pytest
import snntorch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from norse import torch as norse
from snntorch import utils
from snntorch.export_nir import export_to_nir

import spiking
from spiking import Events, SpikingError, interop, nn
from spiking.interop import as_model, from_nir, to_nir
from spiking.nn import Network
from tests.adaptive import Adaptive
from tests.spiking.interop.networks import (
    TIMING,
    assert_same,
    counts,
    each,
    lively,
    run_hidden,
    run_ours,
    run_with_state,
)
from tests.spiking.interop.test_nir import IMPORTERS
from tests.spiking.nn.agreement import with_exact_weights
from tests.tiny import HEIGHT, WIDTH, column

FLAT = (5,)


def flat_network(*layers):
    return Network.from_module(lively(nn.Sequential(*layers), 0.8), FLAT, **TIMING)


def by_nirs_equations(graph, x, dt, fire=None):
    """Forward Euler in float64. Within a loop, neurons give their spikes of the last step."""
    past, outputs = defaultdict(list), []
    voltage, current = defaultdict(float), defaultdict(float)

    def reaches(name, goal, seen=()):
        after = [b for a, b in graph.edges if a == name and b not in seen]
        return goal in after or any(reaches(b, goal, (*seen, name)) for b in after)

    late = {(a, b) for a, b in graph.edges if "LIF" in str(type(graph.nodes[a])) and reaches(b, a)}
    late |= {(a, b) for a, b in graph.edges if a == b}

    def value(name, t):
        node = graph.nodes[name]
        if t < 0:
            return np.zeros((len(x), *node.output_type["output"]))
        if len(past[name]) > t:
            return past[name][t]
        if isinstance(node, nir.Input):
            return x[:, t].double().numpy()
        t_in = t - round(node.delay[0] / dt) if isinstance(node, nir.Delay) else t
        sources = [a for a, b in graph.edges if b == name]
        y = sum(value(a, t_in - ((a, name) in late)) for a in sources) if t_in >= 0 else 0
        if isinstance(node, nir.Linear | nir.Affine):
            y = y @ node.weight.T + getattr(node, "bias", 0)
        if isinstance(node, nir.CubaLIF):
            y = current[name] = current[name] + dt / node.tau_syn * (node.w_in * y - current[name])
        if isinstance(node, nir.CubaLIF | nir.LIF):
            tau, before = getattr(node, "tau_mem", None), voltage[name]
            v = before + dt / (node.tau if tau is None else tau) * (node.r * y - before)
            y = v > node.v_threshold
            y, voltage[name] = fire(before, v, node.v_threshold) if fire else (y, v * ~y)
        past[name].append(y * getattr(node, "scale", 1.0) + value(name, -1))
        return past[name][t]

    for t in range(x.shape[1]):
        outputs.append({name: value(name, t) for name in graph.nodes}["output"])
    return torch.tensor(np.stack(outputs, 1)).float()


@st.composite
def blocks(draw, depth=2):
    """Any nesting of branches, loops and delays, on steps of one width."""

    def dense(copies=1):
        return nn.Linear(5 * copies, 5, bias=draw(st.booleans()))

    def neurons():
        # No sum of exact weights is near enough to this threshold for rounding to matter.
        return draw(st.sampled_from([nn.LIF, nn.CubaLIF]))(0.5, 0.7371)

    makers = [
        lambda: [dense(), neurons()],
        lambda: [dense()],
        lambda: [neurons()],
        lambda: [nn.Delay([0, 2]), nn.Flatten(), dense(2)],
        lambda: [nn.Recurrent(neurons(), dense())],
        lambda: [nn.Recurrent(neurons(), torch.nn.Identity())],
    ]
    if depth:
        inner = blocks(depth - 1)
        makers += 3 * [lambda: [nn.Residual(draw(inner), draw(st.none() | inner))]]
    chosen = draw(st.lists(st.sampled_from(makers), min_size=1, max_size=2 + depth // 2))
    return nn.Sequential(*(layer for make in chosen for layer in make()))


@settings(max_examples=20)
@given(blocks())
def test_any_nesting_is_written_as_nir_defines_it_and_read_back(module):
    torch.manual_seed(0)
    module, x = with_exact_weights(module), counts(shape=FLAT)
    expected, graph = module(x)[0].detach(), to_nir(Network.from_module(module, FLAT, **TIMING))
    torch.testing.assert_close(by_nirs_equations(graph, x, 1e-4), expected)
    torch.testing.assert_close(run_ours(from_nir(graph), x), expected)


def test_a_convolutional_block_and_a_loop_of_several_layers_survive_a_file(tmp_path):
    body = nn.Sequential(nn.Delay([0, 1]), nn.AvgPool2d(2), nn.Conv2d(4, 3, 3, padding=1))
    loop = nn.Recurrent(nn.Sequential(nn.LIF(), nn.Linear(36, 36), nn.LIF()), nn.Linear(36, 36))
    block = nn.Residual(body, nn.Conv2d(2, 3, 2, 2))
    module = lively(nn.Sequential(block, nn.LIF(0.8), nn.Flatten(), loop))
    interop.write_nir(tmp_path / "n.nir", Network.from_module(module, (2, 6, 8), **TIMING))
    nir.read(tmp_path / "n.nir")  # with the package's own check of every shape
    assert_same(run_ours(from_nir(tmp_path / "n.nir"), counts()), module(counts())[0])


def loop_network(neurons=None, bias=True):
    loop = nn.Recurrent(neurons or nn.LIF(0.75), nn.Linear(7, 7, bias))
    return flat_network(nn.Linear(5, 7, bias), loop, nn.Linear(7, 4), nn.LIF())


def residual_network():
    block = nn.Residual(nn.Sequential(nn.Linear(7, 7), nn.LIF(0.8)))
    return flat_network(nn.Linear(5, 7), block, nn.LIF(0.6))


@pytest.mark.filterwarnings("ignore:nirtorch.load")
@pytest.mark.parametrize(
    ("library", "make"),
    [*product(IMPORTERS, [residual_network]), *product(["norse", "spikingjelly"], [loop_network])],
)
def test_their_nir_importers_get_our_spikes(library, make):
    network, x = make(), counts(1, FLAT)
    assert_same(run_with_state(IMPORTERS[library](to_nir(network)), x), run_ours(network, x))


@pytest.mark.filterwarnings("ignore:nirtorch.extract")
def test_a_recurrent_file_from_snntorch_gives_its_spikes():
    reset = {"reset_mechanism": "zero", "reset_delay": False, "init_hidden": True}
    layers = torch.nn.Linear(5, 7), snntorch.RLeaky(0.8, linear_features=7, **reset)
    theirs, x = lively(torch.nn.Sequential(*layers, torch.nn.Linear(7, 3))), counts(shape=FLAT)
    expected = run_hidden(theirs, x)
    graph = export_to_nir(theirs, torch.zeros(1, 5), ignore_dims=[0])
    assert_same(run_ours(from_nir(graph, dt=1e-4, **TIMING), x), expected)


def subtract(_before, voltage, threshold):
    return (spikes := voltage > threshold), voltage - spikes * threshold


def subtract_as_snntorch(before, voltage, threshold):
    """The NIR paper's model: snnTorch's delayed reset, then its correction for no delay."""
    pending = 1.0 * (before > threshold)
    spikes = (voltage := voltage - pending * threshold) > threshold
    return spikes, voltage - (spikes - pending) * threshold


@pytest.mark.parametrize(
    ("name", "reset", "fire"),
    [
        ("bias_zero", None, None),
        ("noBias_subtract", "subtract", subtract),
        ("noBias_subtract", "subtract-snntorch", subtract_as_snntorch),
    ],
)
def test_the_nir_papers_braille_networks(real_data, name, reset, fire):
    path = real_data / f"more_formats/braille_noDelay_{name}.nir"
    network = from_nir(path, dt=1e-4, step_us=1000, steps=256, reset=reset)
    x = torch.tensor(np.random.default_rng(0).random((3, 256, 12)) < 0.1).float()
    expected = by_nirs_equations(nir.read(path), x, 1e-4, fire)
    assert_same(run_ours(network, x), expected)

    # The 12 inputs are the OFF and then the ON events of 6 pixels.
    step, channel = x[0].nonzero().numpy().T
    clip = Events(1000 * step, channel % 6, 0 * step, channel // 6, 6, 1, start_us=0)
    model = as_model(network, classes=[*"_AEIOUY"], size=(6, 1))
    assert model.predict([clip]).tolist() == ["_AEIOUY"[expected[0].sum(0).argmax()]]


def test_a_file_named_for_a_reset_that_it_cannot_state_gives_a_warning(tmp_path):
    interop.write_nir(path := tmp_path / "net_subtract.nir", loop_network())
    with pytest.warns(UserWarning, match="Give reset="):
        from_nir(path)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("in-a a-b b-late late-a a-out a-c c-out", "'late'.*no neurons and no delays"),
        ("in-a a-b in-late late-b b-c a-c c-out late-out", "cannot be built"),
    ],
)
def test_loops_and_branches_that_we_cannot_run_are_refused(edges, message):
    nodes = {name: nir.Scale(np.ones(2)) for name in "abc"} | {"late": nir.Delay(np.ones(2))}
    nodes |= {"in": nir.Input([2]), "out": nir.Output([2])}
    graph = nir.NIRGraph(nodes, [tuple(edge.split("-")) for edge in edges.split()])
    with pytest.raises(SpikingError, match=message):
        from_nir(graph, dt=1, **TIMING)


LOOPS = {
    "snntorch, zero": lambda: ("snntorch", loop_network()),
    "snntorch, current": lambda: ("snntorch", loop_network(nn.CubaLIF(reset="subtract"), False)),
    "norse, bias": lambda: ("norse", loop_network()),
    "norse, no leak": lambda: ("norse", loop_network(nn.LIF(1.0))),
    "norse, current": lambda: ("norse", loop_network(nn.CubaLIF(np.linspace(0, 0.9, 7)), False)),
}


@pytest.mark.parametrize(**each(LOOPS))
def test_our_loops_fire_the_same_there_and_back_again(make):
    (library, network), x = make(), counts(shape=FLAT)
    theirs, expected = getattr(interop, f"to_{library}")(network), run_ours(network, x)
    for _ in range(2):
        utils.reset(theirs)
        assert_same((run_with_state if library == "norse" else run_hidden)(theirs, x), expected)
    again = getattr(interop, f"from_{library}")(theirs, FLAT, **TIMING)
    assert_same(run_ours(again, x), expected)


def test_norses_recurrent_layers_come_in():
    theirs = norse.SequentialState(norse.LIFRecurrent(5, 9), norse.LIFRecurrent(9, 4, dt=0.002))
    x = 3 * counts(shape=FLAT)
    expected = theirs(x.transpose(0, 1))[0].transpose(0, 1)
    assert_same(run_ours(interop.from_norse(theirs, FLAT, **TIMING), x), expected)


@pytest.mark.parametrize(
    ("library", "make", "message"),
    [
        ("snntorch", residual_network, "'1'.*no residual"),
        ("norse", residual_network, "'1'.*no residual"),
        ("snntorch", lambda: loop_network(nn.CubaLIF()), "'1_neurons'.*cannot reset to zero"),
        ("norse", lambda: loop_network(nn.LIF(reset="subtract")), "'1_neurons'.*resets to zero"),
        *(
            (library, lambda: loop_network(Adaptive()), "'1_neurons'.*Adaptive")
            for library in ("snntorch", "norse", "nir")
        ),
    ],
)
def test_what_a_library_lacks_is_refused_by_name(library, make, message):
    with pytest.raises(SpikingError, match=message):
        getattr(interop, f"to_{library}")(make())


def graph_source():
    pixels = 2 * HEIGHT * WIDTH
    block = nn.Residual(nn.Sequential(nn.Linear(pixels, 8), Adaptive()), nn.Linear(pixels, 8))
    loop = nn.Recurrent(nn.LIF(np.linspace(0.2, 0.8, 4)), nn.Linear(4, 4))
    module = lively(nn.Sequential(block, nn.LIF(), nn.Linear(8, 4), loop))
    return Network.from_module(module, (pixels,), 2500, 4)


def test_a_graph_with_its_own_neurons_trains_saves_and_streams(tmp_path):
    clips, labels = [column(x, seed=seed) for seed in range(6) for x in (1, 9)], ["b", "a"] * 6
    options = {"classes": ("b", "a"), "epochs": 30, "learning_rate": 0.05}
    model = spiking.model("network", source=graph_source(), **options).fit(clips, labels)
    assert model.score(clips, labels) == 1
    model.save(tmp_path / "m.safetensors")
    loaded = spiking.load(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(clips), model.predict_proba(clips))
    assert loaded.costs(clips) == model.costs(clips)
    assert [loaded.stream().push(clip)[-1].label for clip in clips[:2]] == ["b", "a"]


def test_outputs_that_feed_back_are_reordered_with_their_feedback_and_never_dropped():
    source, x = graph_source(), counts(shape=(2, HEIGHT, WIDTH))
    model = as_model(source, [*"cadb"], size=(WIDTH, HEIGHT))
    assert_same(run_ours(model.network(), x), run_ours(source, x.flatten(2))[..., [1, 3, 0, 2]])
    with pytest.raises(SpikingError, match="also feed its layer '3_feedback'"):
        model.fit([column(1), column(9)], ["a", "b"])
