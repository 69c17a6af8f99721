"""On a GPU where there is one, and else in Triton's interpreter."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from spiking import nn
from spiking.nn import backends
from spiking.nn.surrogates import SHAPES
from tests.spiking.nn.agreement import (
    assert_agrees_with_plain_torch,
    assert_second_derivatives_agree,
    with_exact_weights,
)
from tests.spiking.nn.random_steps import RandomNeuron

pytest.importorskip("triton", reason="Triton comes with torch on Linux only")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def triton_everywhere(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if DEVICE == "cpu":
        monkeypatch.setattr(backends, "_uses_triton", lambda x: True)


def counts(*shape):
    return torch.randint(0, 3, shape).float().to(DEVICE)


def check(x, *layers):
    output = assert_agrees_with_plain_torch(
        with_exact_weights(nn.Sequential(*layers)).to(DEVICE), x
    )
    assert output.any()


@pytest.mark.parametrize("surrogate", SHAPES)
def test_each_surrogate(surrogate):
    check(counts(2, 5, 7), nn.Linear(7, 130), nn.LIF(surrogate=surrogate), nn.Linear(130, 3))


@pytest.mark.parametrize("reset", ["zero", "subtract"])
@pytest.mark.parametrize("current_decay", [None, 0.5])
def test_learned_constants(reset, current_decay):
    options = {"current_decay": current_decay, "learn_decay": True}
    neurons = nn.LIF([0.5] * 5, reset=reset, learn_threshold=True, **options)
    readout = nn.Flatten(), nn.Linear(60, 3), nn.LeakyReadout(**options)
    check(counts(2, 4, 2, 5, 8), nn.Conv2d(2, 5, 3, 2, 1), neurons, *readout)


@pytest.mark.parametrize(("side", "divisor"), [(2, None), (3, 1)])
def test_pooling_with_pixels_left_over(side, divisor):
    pool = nn.AvgPool2d(side, divisor_override=divisor)
    check(counts(2, 3, 2, 7, 11), nn.Conv2d(2, 40, 3, padding=1), nn.LIF(), pool)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(training):
    norm = nn.BatchNorm2d(6).train(training)
    norm.weight.data.uniform_(0.5, 2), norm.bias.data.normal_(), norm.running_mean.normal_()
    check(counts(3, 4, 2, 6, 8), nn.Conv2d(2, 6, 3), norm, nn.LIF(), nn.AvgPool2d(2))


@pytest.mark.parametrize("momentum", [0.1, None])
def test_running_statistics_follow_torch(momentum):
    fused = nn.Sequential(nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6, momentum=momentum), nn.LIF())
    plain = copy.deepcopy(fused.to(DEVICE))
    for _ in range(2):
        x = counts(3, 4, 2, 6, 8) + 100
        fused(x)
        with nn.plain_torch():
            plain(x)
    torch.testing.assert_close(fused.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_mixed_precision_keeps_the_spikes_and_the_direction_of_the_gradient():
    layers = nn.Conv2d(2, 64, 3, padding=1), nn.LIF(), nn.AvgPool2d(2)
    network, x = with_exact_weights(nn.Sequential(*layers)).cuda(), counts(8, 10, 2, 48, 48)
    with torch.autocast("cuda", torch.bfloat16):
        half, _ = network(x)
    with nn.plain_torch():
        full, _ = network(x)
    assert half.dtype == torch.bfloat16 and torch.equal(half.float(), full)
    ours, expected = (
        torch.autograd.grad(y.square().sum(), layers[0].weight)[0] for y in (half, full)
    )
    assert (ours - expected).norm() < 0.01 * expected.norm()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("seed", range(12))
def test_a_random_step_matches_plain_torch(seed):
    layers = nn.Conv2d(2, 5, 3), RandomNeuron(seed, 5), nn.AvgPool2d(2)
    check(counts(2, 3, 2, 5, 6), *layers[: 2 + seed % 2])


def test_a_residual_block_and_a_recurrent_layer():
    block = nn.Residual(nn.Sequential(nn.Linear(4, 6), nn.LIF(), nn.Linear(6, 4)))
    check(counts(2, 3, 4), block, nn.GradedLIF(), nn.Recurrent(nn.LIF(), nn.Linear(4, 4)))


def test_the_kernels_compile_for_a_gpu():
    script = Path(__file__).with_name("compile_for_gpu.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    names = subprocess.check_output([sys.executable, script], env=environment, text=True).split()
    passes = ["integrate_and_fire"] * 2 + ["backpropagate"] * 2
    assert names == ["_sum_moments", *passes, "_add_affine"]


@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives(training):
    neurons = nn.CubaLIF(reset="subtract", learn_decay=True, learn_threshold=True)
    layers = nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6).train(training), neurons, nn.AvgPool2d(2)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 3), nn.LeakyReadout())
    assert_second_derivatives_agree(with_exact_weights(network).to(DEVICE), counts(2, 3, 2, 4, 6))
