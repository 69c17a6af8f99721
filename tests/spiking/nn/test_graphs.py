"""Recurrent layers and residual blocks, on the kernels and as a `Network`."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from spiking import SpikingError, nn
from spiking.nn.fusion import chain_from
from spiking.nn.operations import counting
from spiking.nn.parts import Dense, Sum
from spiking.nn.steppers import stepper_for
from tests.adaptive import Adaptive
from tests.spiking.nn.agreement import assert_agrees_with_plain_torch, with_exact_weights

pytestmark = pytest.mark.usefixtures("dirty_memory")


@st.composite
def networks(draw):
    """Nested blocks of convolutions or of dense layers, and the shape of a step of input."""
    has_pixels, has_bias = draw(st.booleans()), draw(st.integers(0, 3)) == 0
    widths = st.sampled_from([3, 16, 21])

    def synapses(inputs, outputs, stride=1):
        if has_pixels:
            size = draw(st.sampled_from([1, 3]))
            return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=has_bias)
        return nn.Linear(inputs, outputs, bias=has_bias)

    def neurons(width):
        cells = draw(st.sampled_from([nn.LIF, nn.CubaLIF, Adaptive]))()
        is_loop = not has_pixels and draw(st.booleans())
        return nn.Recurrent(cells, synapses(width, width)) if is_loop else cells

    def branch(inputs, outputs, stride, depth):
        layers = [block(inputs, inputs, 1, depth - 1)] if depth and draw(st.booleans()) else []
        layers += [synapses(inputs, outputs, stride), neurons(outputs), synapses(outputs, outputs)]
        return nn.Sequential(*layers[: len(layers) - draw(st.integers(0, 2))])

    def block(inputs, outputs, stride, depth):
        is_identity = (inputs, stride) == (outputs, 1) and draw(st.integers(0, 3))
        shortcut = None if is_identity else branch(inputs, outputs, stride, depth)
        return nn.Residual(branch(inputs, outputs, stride, depth), shortcut)

    width, layers = (first := draw(widths)), []
    for _ in range(draw(st.integers(1, 3))):
        outputs = draw(st.just(width) | widths)
        if draw(st.integers(0, 2)):
            layers.append(block(width, outputs, draw(st.integers(1, 1 + has_pixels)), 1))
            layers += [neurons(outputs)] * draw(st.booleans())
        else:
            layers += synapses(width, outputs), neurons(outputs)
        width = outputs
    torch.manual_seed(draw(st.integers(0, 1000)))
    return with_exact_weights(nn.Sequential(*layers)), (first, 6, 9)[: 1 + 2 * has_pixels]


def late_counts(shape, steps=5, batch=3):
    x = torch.randint(0, 3, (batch, steps, *shape)) * (torch.rand(batch, steps, *shape) < 0.3)
    starts = torch.randint(0, steps * (4 if shape[1:] else 1), x[:, :1, :1].shape)
    return (x * (torch.arange(steps).view(-1, *[1] * len(shape)) >= starts)).float()


@settings(max_examples=100)
@given(networks(), st.booleans())
def test_any_nesting_runs_as_one_chain_and_matches_plain_torch(drawn, from_rest_only):
    network, shape = drawn
    assert chain_from(list(network), 0, len(shape) == 3).end == len(network)
    assert_agrees_with_plain_torch(network, late_counts(shape), from_rest_only)


@settings(max_examples=40)
@given(networks())
def test_a_network_and_a_stream_give_what_the_separate_layers_give(drawn):
    network, shape = drawn
    x = late_counts(shape)
    with counting(network), torch.no_grad():  # hooks keep every layer separate
        expected, _ = network(x)
    graph = nn.Network.from_module(network, shape, 1000, 5)
    assert list(graph.shapes().values())[-1] == expected.shape[2:]
    torch.testing.assert_close(graph.to_module()(x)[0], expected)
    stepper = stepper_for(network, shape)
    steps = np.stack([stepper.step(now).copy() for now in x[0].numpy()])
    torch.testing.assert_close(torch.tensor(steps), expected[0].flatten(1))


@pytest.mark.parametrize("from_rest_only", [False, True])
def test_a_long_wide_recurrent_layer_matches_plain_torch(from_rest_only):
    torch.manual_seed(0)
    loop = nn.Recurrent(nn.LIF(0.0), nn.Linear(150, 150, False))
    network = with_exact_weights(nn.Sequential(nn.Linear(30, 150, False), loop, nn.Linear(150, 4)))
    loop.feedback.weight.data /= 16
    assert assert_agrees_with_plain_torch(network, late_counts((30,), 40, 11), from_rest_only).any()


def test_batch_norm_within_a_block_is_folded_and_a_loop_may_span_layers():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LIF())
    inner = nn.Sequential(nn.LIF(), nn.Linear(4, 4), nn.LIF())
    network = nn.Sequential(nn.Residual(body), nn.Recurrent(inner, nn.Linear(4, 4)))
    x = 3 * torch.rand(8, 6, 4)
    network[0](x)
    graph = nn.Network.from_module(with_exact_weights(network).eval(), (4,), 1000, 6)
    assert graph.sources["1_feedback"] == ("1_neurons_2",) and graph.shapes()["1_feedback"] == (4,)
    assert "BatchNorm" not in repr(graph.to_module())
    assert torch.equal(graph.to_module()(x)[0], network(x)[0]) and network(x)[0].any()


def test_a_norm_cannot_fold_into_weights_that_also_feed_the_shortcut():
    network = nn.Sequential(nn.Linear(4, 4), nn.Residual(nn.BatchNorm1d(4))).eval()
    with pytest.raises(SpikingError, match="directly follows"):
        nn.Network.from_module(network, (4,), 1000, 6)


def test_branches_that_cross_are_refused():
    dense = Dense(np.eye(2, dtype=np.float32))
    layers = {"a": dense, "b": dense, "c": dense, "d": Sum()}
    crossing = nn.Network(layers, (2,), 1, 1, sources={"c": ("b", ""), "d": ("c", "a")})
    with pytest.raises(SpikingError, match="none that cross"):
        crossing.to_module()


class Attention(nn.Layer):
    """Spikformer's self-attention on `(batch, time, channel, token)`."""

    def __init__(self, width):
        super().__init__()
        self.parts = torch.nn.ModuleList(
            nn.Sequential(
                torch.nn.Conv1d(width, width, 1, bias=False), nn.BatchNorm1d(width), nn.LIF(0, 0.5)
            )
            for _ in range(3)
        )
        self.neurons = nn.LIF()

    def forward(self, x, state=None):
        query, key, value = (part(x)[0] for part in self.parts)
        return self.neurons(value @ key.mT @ query)


def test_a_spiking_transformer_block_is_counted_as_by_hand():
    block = nn.Residual(Attention(2)).eval()
    for part in block.body.parts:
        part[0].weight.data.copy_(torch.eye(2)[..., None])
    x = torch.tensor([[1.0, 0, 1], [0, 1, 1]]).view(1, 1, 2, 3)
    with counting(block) as totals:
        output, _ = block(x)
    # x @ x.T is [[2, 1], [1, 2]], and times x that is [[2, 1, 3], [1, 2, 3]].
    assert (output - x).flatten().tolist() == [1, 0, 1, 0, 1, 1]
    assert (totals.accumulates, totals.multiply_accumulates) == (3 * 4 + 6 + 8, 0)
    assert list(totals.spikes.values()) == [4, 4, 4, 4]
