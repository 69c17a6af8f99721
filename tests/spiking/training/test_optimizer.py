import copy

import pytest
import torch

from spiking import nn
from spiking.training.optimizer import make_optimizers, orthogonalised


def networks():
    """The same weights in torch's usual order, channels last, and the kernels' order."""
    torch.manual_seed(0)
    usual = torch.nn.Conv2d(3, 8, 3)
    ours = nn.Conv2d(3, 8, 3)
    ours.load_state_dict(usual.state_dict())
    return usual, copy.deepcopy(usual).to(memory_format=torch.channels_last), ours


def take_steps(layer, optimizers, count):
    draws = torch.Generator().manual_seed(1)
    for _ in range(count):
        layer.zero_grad()
        x = torch.randn(4, 3, 6, 6, generator=draws)
        torch.nn.functional.conv2d(x, layer.weight, layer.bias).sin().sum().backward()
        for optimizer in optimizers:
            optimizer.step()


@pytest.mark.parametrize("order", range(3))
def test_the_fused_adamw_decays_only_weights_in_any_memory_order(order):
    layer, expected = networks()[order], networks()[0]
    optimizer = make_optimizers(list(layer.parameters()), 0.1, 0.1, muon_rate=0)
    take_steps(layer, optimizer, 5)
    groups = [{"params": [expected.weight]}, {"params": [expected.bias], "weight_decay": 0}]
    take_steps(expected, [torch.optim.AdamW(groups, 0.1, weight_decay=0.1)], 5)
    torch.testing.assert_close(layer.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("order", range(3))
def test_muon_moves_as_torchs_does_and_keeps_the_length(order):
    layer = networks()[order]
    before = layer.weight.detach().flatten(1).clone()
    take_steps(layer, make_optimizers(list(layer.parameters()), 0.0, 0.0, muon_rate=0.01), 1)
    after = layer.weight.detach().flatten(1)
    theirs = before.clone().requires_grad_()
    theirs.grad = layer.weight.grad.flatten(1)
    torch.optim.Muon([theirs], weight_decay=0, ns_steps=3).step()
    assert torch.cosine_similarity((after - before).ravel(), (theirs - before).ravel(), 0) > 0.99
    assert (after - before).norm() / before.norm() == pytest.approx(0.01, rel=0.02)
    assert after.norm() == pytest.approx(before.norm())


@pytest.mark.parametrize("shape", [(5, 40), (40, 5)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.tensor([9, 3, 1, 0.5, 0.3]) @ right
    torch.testing.assert_close(
        left.T @ orthogonalised(matrix) @ right.T, torch.eye(5), atol=0.35, rtol=0
    )
    assert not orthogonalised(torch.zeros(shape)).any()
