import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from spiking import SpikingError, nn
from spiking.nn.surrogates import SHAPES
from tests.spiking.nn.agreement import assert_agrees_with_plain_torch, with_exact_weights

pytestmark = pytest.mark.usefixtures("dirty_memory")


def counts(*shape, density=0.1):
    return (torch.rand(shape) < density) * torch.randint(1, 4, shape).float()


def small_network():
    torch.manual_seed(0)
    return with_exact_weights(
        nn.Sequential(nn.Conv2d(2, 5, 3, 2, 1), nn.LIF(), nn.Flatten(), nn.Linear(60, 3), nn.LIF())
    )


@st.composite
def neurons(draw, channels):
    decay = draw(st.sampled_from([0.0, 0.5, 1.0, [0.5, 0.25] * channels]))
    decay = decay[:channels] if isinstance(decay, list) else decay
    options = {"current_decay": draw(st.sampled_from([None, 0.5]))}
    if draw(st.booleans()):
        decay, options["learn_decay"] = [0.5] * channels if draw(st.booleans()) else 0.5, True
    if draw(st.integers(0, 5)) == 0:
        return nn.LeakyReadout(decay, **options)
    return nn.LIF(
        decay,
        draw(st.sampled_from([1.0, [0.75] * channels])),
        reset=draw(st.sampled_from(["zero", "subtract"])),
        surrogate=draw(st.sampled_from(SHAPES)),
        learn_threshold=draw(st.booleans()),
        **options,
    )


@settings(max_examples=150)
@given(st.data())
def test_any_geometry_matches_plain_torch(data):
    def number(low, high):
        return data.draw(st.integers(low, high))

    def pair(low, high):
        return number(low, high), number(low, high)

    torch.manual_seed(number(0, 1000))
    density = data.draw(st.sampled_from([0.0, 0.05, 0.25, 0.9]))
    x = counts(number(1, 3), number(1, 11), number(1, 18), *pair(5, 12), density=density)
    layers, probe = [], x
    for _ in range(number(0, 2)):
        channels = data.draw(st.sampled_from([1, 7, 16, 32, 33, 64]))
        kernel = pair(1, min(4, *probe.shape[-2:]))
        block = [nn.Conv2d(probe.shape[2], channels, kernel, pair(1, 3), pair(0, 3))]
        block[0].rate_gradient = number(0, 2) == 0
        block.append(data.draw(neurons(channels)))
        probe, _ = nn.Sequential(*block)(probe)
        if min(probe.shape[-2:]) > 2 and number(0, 1):
            block.append(nn.AvgPool2d(2, divisor_override=data.draw(st.sampled_from([None, 1]))))
            probe, _ = block[-1](probe)
        layers += block
    if not layers:
        layers.append(data.draw(neurons(x.shape[2])))
    if number(0, 1):
        layers += [nn.Flatten(), nn.Linear(probe[0, 0].numel(), 19, bias=False)]
        layers += [data.draw(neurons(19)), nn.Linear(19, 3)]
    assert_agrees_with_plain_torch(with_exact_weights(nn.Sequential(*layers)), x)


@settings(max_examples=120)
@given(st.data())
def test_skipping_pixels_at_rest_changes_no_result_and_no_gradient(data):
    def number(low, high):
        return data.draw(st.integers(low, high))

    torch.manual_seed(number(0, 1000))
    samples, steps, channels = (
        number(1, 3),
        number(1, 19),
        data.draw(st.sampled_from([1, 2, 4, 9, 20])),
    )
    x = counts(samples, steps, channels, number(8, 20), number(8, 20), density=number(1, 9) / 10)
    # Each pixel starts at its own step, and most never do.
    starts = torch.randint(0, steps * number(1, 30), x[:, :1, :1].shape)
    x *= torch.arange(steps).view(-1, 1, 1, 1) >= starts
    network = nn.Sequential()
    for _ in range(number(1, 3)):
        outputs = data.draw(st.sampled_from([5, 16, 32, 48]))
        if number(0, 5):
            geometry = number(1, 3), number(1, 2), number(1, 2)
            network.append(nn.Conv2d(channels, outputs, *geometry, bias=number(0, 5) == 0))
            channels, network[-1].rate_gradient = outputs, number(0, 3) == 0
        threshold = -0.25 if number(0, 7) == 0 else 1.0
        current_decay = data.draw(st.sampled_from([None, 0.5]))
        fires = nn.LIF(
            0.0 if steps > 8 else 0.5, threshold, current_decay=current_decay if steps < 6 else None
        )
        network.append(fires if number(0, 5) else nn.LeakyReadout(0.0))
        if min(network(x)[0].shape[-2:]) > 2 and number(0, 2) == 0:
            network.append(nn.AvgPool2d(2))
    if number(0, 1) or not list(network.parameters()):
        features = network(x)[0][0, 0].numel()
        network.extend([nn.Flatten(), nn.Linear(features, 7, bias=False), nn.LIF(0.0)])
    with_exact_weights(network)
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(name.endswith("weight"))
    assert_agrees_with_plain_torch(network, x, from_rest_only=True)


@pytest.mark.parametrize(
    ("steps", "geometry"),
    [(3, (3, 1, 1)), (8, (3, 2, 1)), (11, (5, 1, 0)), (21, (2, 3, 2)), (5, (4, 2, 3))],
)
def test_weights_get_their_gradients_from_planes_too_large_for_one_list(steps, geometry):
    torch.manual_seed(steps)
    first, second = nn.Conv2d(2, 40, 3, bias=False), nn.Conv2d(40, 48, *geometry, bias=False)
    layers, x = (first, nn.LIF(0.0), second), counts(2, steps, 2, 52, 31, density=0.5)
    x[:, :2, :, :5], x[..., 24:] = 0, 0  # pixels that start late, and that never do
    network = with_exact_weights(nn.Sequential(*layers, nn.LIF(0.0)))
    assert nn.firing_rates(network(x)[1])[0].min() > 0.02
    assert_agrees_with_plain_torch(network, x, from_rest_only=True)


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_rate_gradient_is_the_mean_of_the_true_one_over_time(is_fused):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 5, 3, 2, 1), nn.LeakyReadout()]
    x, weights = torch.rand(2, 4, 3, 7, 9, requires_grad=True), torch.randn(2, 4, 5, 4, 5)

    def input_gradient():
        output = nn.Sequential(*layers)(x)[0] if is_fused else layers[1](layers[0](x)[0])[0]
        return torch.autograd.grad(output, x, weights)[0]

    expected = input_gradient().mean(1, keepdim=True).expand_as(x)
    layers[0].rate_gradient = True
    torch.testing.assert_close(input_gradient(), expected)


def test_a_rate_gradient_passes_a_batch_norm():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 5, 3), nn.LIF(), nn.Conv2d(5, 6, 3), nn.BatchNorm2d(6), nn.LeakyReadout()
    layers[2].rate_gradient = True
    network, x = with_exact_weights(nn.Sequential(*layers)), counts(3, 4, 2, 8, 9, density=0.3)

    def gradient():
        return torch.autograd.grad(network(x)[0].pow(3).mean(), layers[0].weight)[0]

    with nn.plain_torch():
        expected = gradient()
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(gradient(), expected, rtol=1e-3, atol=1e-4)


def test_the_kernels_are_right_on_a_processor_without_wide_vectors():
    tests = [
        f"{__file__}::test_{name}"
        for name in (
            "a_dense_network_over_many_steps_matches_plain_torch",
            "any_thread_count_works_and_is_left_alone",
        )
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(
        command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_a_dense_network_over_many_steps_matches_plain_torch():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(300, 144), nn.LIF(0.0), nn.Linear(144, 10), nn.LIF(1.0))
    spikes = assert_agrees_with_plain_torch(with_exact_weights(network), counts(3, 150, 300))
    assert 0 < spikes.mean() < 1


def test_layers_that_are_not_fused_run_between_chains():
    torch.manual_seed(0)
    network = nn.Sequential(
        torch.nn.Conv2d(2, 6, 3, padding="same", dilation=2),
        nn.LIF(),
        nn.MaxPool2d(2),
        nn.Residual(nn.Sequential(nn.Conv2d(6, 6, 3, padding=1, groups=2), nn.LIF())),
        nn.Conv2d(6, 4, 1),
        nn.BatchNorm2d(4),
        nn.LIF(),
        nn.AvgPool2d(2),
        torch.nn.Flatten(),
        torch.nn.Linear(24, 5),
        nn.Recurrent(nn.LIF(), nn.Linear(5, 5)),
    )
    spikes = assert_agrees_with_plain_torch(with_exact_weights(network), counts(2, 6, 2, 8, 12))
    assert spikes.any()


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_any_thread_count_works_and_is_left_alone(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_agrees_with_plain_torch(small_network(), counts(5, 4, 2, 6, 8))
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)


def test_python_threads_share_a_network():
    network, batches = small_network(), [counts(4, 6, 2, 6, 8, density=0.3) for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: network(x)[0], batches))
    assert all(torch.equal(got, network(x)[0]) for got, x in zip(together, batches, strict=True))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_loader_worker_runs_after_the_parent_has():
    network, x = small_network().requires_grad_(False), counts(4, 6, 2, 6, 8, density=0.3)
    expected, _ = network(x)
    loader = torch.utils.data.DataLoader(
        [x],
        collate_fn=lambda batch: network(batch[0])[0],
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert torch.equal(next(iter(loader)), expected)


@pytest.mark.parametrize(
    ("network", "shape", "message"),
    [
        (nn.Sequential(nn.Conv2d(3, 4, 3), nn.LIF()), (1, 2, 2, 5, 5), "cannot take"),
        (nn.Sequential(nn.Conv2d(2, 4, 3), nn.LIF()), (1, 2, 2), "cannot take"),
        (nn.Sequential(nn.Conv2d(2, 4, 7), nn.LIF()), (1, 2, 2, 5, 5), "too small"),
        (nn.Sequential(nn.Linear(9, 4), nn.LIF()), (1, 2, 8), "cannot take"),
        (nn.Sequential(nn.Linear(8, 4), nn.LIF()).double(), (1, 2, 8), "float64"),
        (nn.Sequential(nn.Conv2d(1, 4096, 1), nn.LIF()), (1, 8, 1, 256, 256), "over 2.31"),
        (nn.LIF([0.5, 0.5]), (1, 2, 3), "1 or 3 values"),
        (nn.LIF(), (2, 3), "batch, time"),
        (nn.LIF(), (2, 0, 3), "not empty"),
    ],
)
def test_sizes_that_do_not_fit_never_reach_the_kernel(network, shape, message):
    with pytest.raises(SpikingError, match=message):
        network(torch.ones(shape))
