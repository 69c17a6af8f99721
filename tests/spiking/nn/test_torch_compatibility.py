"""The fused layers behave as ordinary torch modules do, in torch's own tools."""

import copy
import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parameters_to_vector, prune

from spiking import SpikingError, nn
from spiking.nn.cpu import packing
from tests.spiking.nn.agreement import (
    assert_agrees_with_plain_torch,
    assert_second_derivatives_agree,
    with_exact_weights,
)


@pytest.fixture
def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 16, 3), nn.LIF(), nn.Flatten(), nn.Linear(96, 5), nn.LeakyReadout()
    return with_exact_weights(nn.Sequential(*layers))


@pytest.fixture
def x():
    return torch.randint(0, 3, (3, 4, 2, 4, 5), generator=torch.Generator().manual_seed(0)).float()


class Output(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(x)[0]


def test_weights_and_gradients_are_contiguous(network, x):
    parameters = list(network.parameters())
    gradients = torch.autograd.grad(network(x)[0].sum(), parameters)
    assert len(parameters_to_vector(parameters)) == len(parameters_to_vector(gradients)) == 789
    stored = safetensors.torch.load(safetensors.torch.save(network.state_dict()))
    assert torch.equal(stored["3.weight"], network[3].weight)
    prune.l1_unstructured(network[0], "weight", 0.75)
    assert network[0].weight_mask.sum() == 72


def test_lbfgs_solves_a_linear_problem():
    network = nn.Sequential(nn.Linear(3, 2, bias=False), nn.LeakyReadout(0.0))
    target = torch.tensor([[1.0, 2, 3], [4, 5, 6]])

    def loss():
        network.zero_grad()
        value = (network(torch.eye(3)[None])[0][0] - target.T).square().sum()
        value.backward()
        return value

    torch.optim.LBFGS(network.parameters()).step(loss)
    torch.testing.assert_close(network[0].weight.detach(), target, atol=1e-3, rtol=0)


@settings(max_examples=60)
@given(st.integers(1, 50), st.integers(1, 70))
def test_weights_are_packed_as_their_padded_transpose(outputs, inputs):
    weight = torch.arange(1.0, outputs * inputs + 1).view(outputs, inputs)
    expected = torch.nn.functional.pad(weight.T, (0, -outputs % 16))
    assert torch.equal(packing.pack_weight(weight), expected)


def test_weights_in_kernel_order_are_not_copied_and_give_the_same_result(network, x):
    expected, _ = network(x)
    for layer in (network[0], network[3]):
        layer.weight.data = nn.kernel_order(layer.weight.data)
    assert packing.pack_weight(network[0].weight).data_ptr() == network[0].weight.data_ptr()
    assert torch.equal(assert_agrees_with_plain_torch(network, x), expected)


def test_a_gradient_penalty_has_its_hand_computed_gradient():
    # y = w x, so y + (dy/dx)² = w x + w², whose derivative is x + 2 w.
    network = nn.Sequential(nn.Linear(1, 1, bias=False), nn.LeakyReadout())
    network[0].weight.data.fill_(3)
    x = torch.full((1, 1, 1), 5.0, requires_grad=True)
    y = network(x)[0].sum()
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    (y + slope.square().sum()).backward()
    assert network[0].weight.grad.item() == 11


@pytest.mark.parametrize("norm", ["none", "training", "evaluating"])
def test_second_derivatives_match_plain_torch(norm, x):
    torch.manual_seed(0)
    tied = nn.Linear(7, 7)
    network = nn.Sequential(
        nn.Conv2d(2, 5, 3, padding=1),
        *[nn.BatchNorm2d(5).train(norm == "training")] * (norm != "none"),
        nn.CubaLIF(reset="subtract", learn_decay=True, learn_threshold=True),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(20, 7),
        nn.LIF(),
        tied,
        nn.LIF(),
        torch.nn.Identity(),
        tied,
        nn.LeakyReadout(),
        nn.Linear(7, 2),
    )
    assert_second_derivatives_agree(with_exact_weights(network), x)


def test_batched_gradients_give_the_jacobian(network, x):
    model = Output(network)
    jacobian = torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(model, x[:1], vectorize=True), jacobian(model, x[:1]))


def test_a_forward_mode_tangent_is_not_dropped():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.zeros(1, 3, 1), torch.ones(1, 3, 1))
        tangent = forward_ad.unpack_dual(nn.LeakyReadout(0.5)(dual)[0]).tangent
    assert tangent.flatten().tolist() == [1, 1.5, 1.75]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "trace",
    [
        lambda model, x: torch.jit.trace(model, x),
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: make_fx(model)(x),
        lambda model, x: torch.compile(model, backend="eager"),
    ],
    ids=["jit", "export", "make_fx", "compile"],
)
def test_a_traced_network_is_right_on_new_input(network, x, trace):
    model = Output(network)
    assert torch.equal(trace(model, torch.zeros_like(x))(x), model(x))


def test_tensors_without_memory_give_shapes_or_an_error(network, x):
    on_meta = copy.deepcopy(network).to("meta")
    assert on_meta(x.to("meta"))[0].shape == (3, 4, 5)
    with pytest.raises(SpikingError, match="on meta"):
        on_meta(x)
    shapes = []

    def run(x):
        shapes.append(network(x)[0].shape)

    make_fx(run, tracing_mode="fake", _allow_non_fake_inputs=True)(x)
    assert shapes == [(3, 4, 5)]


def test_a_lazily_negated_input_is_read_with_its_sign():
    negated = torch.full((1, 1, 1), 2j).conj().imag
    assert negated.is_neg() and nn.LeakyReadout()(negated)[0].item() == -2


def test_a_tensor_subclass_sees_its_operations():
    class Doubled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return 2 * result if function is torch.nn.functional.linear else result

    network = nn.Sequential(nn.Linear(1, 1, bias=False), nn.LeakyReadout())
    network[0].weight.data.fill_(3)
    assert network(torch.ones(1, 1, 1).as_subclass(Doubled))[0].item() == 6


def test_changing_the_dtype_before_backward_leaves_the_input_gradient_right(network, x):
    x.requires_grad_()
    (expected,) = torch.autograd.grad(network(x)[0].sum(), x)
    total = network(x)[0].sum()
    network.double()
    assert torch.equal(torch.autograd.grad(total, x)[0], expected)


def test_saved_tensors_that_a_hook_has_shrunk_are_refused(network, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, lambda tensor: tensor):
        total = network(x)[0].sum()
    with pytest.raises(SpikingError, match="float16"):
        total.backward()


@pytest.mark.parametrize("stride", [2, (1, 2)])
def test_a_strided_1x1_convolution_before_batch_norm_matches_torch(stride, x):
    network = nn.Sequential(nn.Conv2d(2, 16, 1, stride), nn.BatchNorm2d(16), nn.LeakyReadout(0.0))
    frames = torch.conv2d(x.flatten(0, 1), network[0].weight, network[0].bias, stride)
    expected = torch.nn.functional.batch_norm(frames, None, None, training=True)
    torch.testing.assert_close(network(x)[0].flatten(0, 1), expected, atol=1e-4, rtol=1e-4)


def test_strided_1x1_convolutions_do_not_crash_on_avx2():
    script = """
import torch
from spiking import nn
x = torch.rand(4, 8, 34, 34, 2).movedim(-1, 2)
for layers in (
    (nn.Conv2d(2, 16, 1, 2), nn.BatchNorm2d(16), nn.LIF()),
    (nn.Conv2d(2, 16, 1, 2),),
    (torch.nn.Sequential(torch.nn.Conv2d(2, 16, 1, 2)),),
    (nn.Conv2d(2, 7, 3), nn.Residual(nn.Conv2d(7, 16, 3, 2, 1), nn.Conv2d(7, 16, 1, 2))),
):
    for _ in range(5):
        nn.Sequential(*layers)(x)[0].square().sum().backward()
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, timeout=200)
    assert done.returncode == 0
