"""Holding a kernel against the plain torch equation, on values and on every gradient."""

import torch

from spiking import nn


def with_exact_weights(network):
    """Multiples of 1/16 add up exactly in any order, so no rounding can flip a spike."""
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                for parameter in layer.parameters(recurse=False):
                    parameter.copy_(torch.randint(-10, 13, parameter.shape) / 16)
    return network


def tensors_in(state):
    if isinstance(state, torch.Tensor):
        return [state]
    return [tensor for part in state or () for tensor in tensors_in(part)]


def results_and_gradients(network, x, from_rest_only):
    """Two calls, so that values and gradients also pass through the state, or one from rest."""
    x = x.clone().requires_grad_(not from_rest_only)
    output, state = network(x)
    results = [output]
    if not from_rest_only:
        output, state = network(x.flip(1), state)
        results.append(output)
    results += tensors_in(state)
    generator = torch.Generator().manual_seed(0)
    loss = sum((r * torch.randn(r.shape, generator=generator).to(r.device)).sum() for r in results)
    learned = [tensor for tensor in (x, *network.parameters()) if tensor.requires_grad]
    return [*results, *torch.autograd.grad(loss, learned)]


def assert_agrees_with_plain_torch(network, x, from_rest_only=False):
    fused = results_and_gradients(network, x, from_rest_only)
    with nn.plain_torch():
        plain = results_and_gradients(network, x, from_rest_only)
    for ours, expected in zip(fused, plain, strict=True):
        tolerance = 2e-4 * max(1.0, expected.abs().max().item())
        torch.testing.assert_close(ours, expected, rtol=1e-4, atol=tolerance)
    return fused[0]
