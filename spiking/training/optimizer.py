"""AdamW, with Muon for the weights of convolutions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
# Each Newton-Schulz round of this polynomial (Jordan et al. 2024) triples a small singular value,
# up to about 1. A convolution's matrix has few of them, so they start large and need few rounds.
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 3


def make_optimizers(
    parameters: Sequence[Tensor], learning_rate: float, weight_decay: float, muon_rate: float
) -> list[torch.optim.Optimizer]:
    """AdamW decays weights, but not biases and gains. With a `muon_rate`, convolutions use Muon.

    The rates are tensors, so that a CUDA graph can follow a schedule.
    """
    device = parameters[0].device
    convolutions = [one for one in parameters if muon_rate and one.ndim == 4]
    rest = [one for one in parameters if not (muon_rate and one.ndim == 4)]
    groups: list[dict[str, Any]] = [
        {"params": [one for one in rest if one.ndim > 1], "weight_decay": weight_decay},
        {"params": [one for one in rest if one.ndim <= 1], "weight_decay": 0.0},
    ]
    rate = torch.tensor(learning_rate, device=device)
    adamw = torch.optim.AdamW(groups, rate, fused=True, capturable=device.type == "cuda")
    if not convolutions:
        return [adamw]
    return [adamw, NormPreservingMuon(convolutions, {"lr": torch.tensor(muon_rate, device=device)})]


class NormPreservingMuon(torch.optim.Optimizer):
    """Muon that moves a weight tensor by the fraction `lr` of its norm, and keeps that norm.

    A batch norm or a gain sets the scale of such weights. torch's Muon takes only matrices.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            weights, gradient = (_as_matrix(one, parameter) for one in (parameter, parameter.grad))
            if not (state := self.state[parameter]):
                state["momentum"] = torch.zeros_like(weights)
            state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            direction = orthogonalised(gradient.lerp(state["momentum"], _MOMENTUM))
            length = _length(weights)
            weights.addcmul_(direction, -group["lr"] * length / _length(direction))
            weights.mul_(length / _length(weights))


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the smallest singular values at about 1."""
    if len(matrix) < matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / _length(matrix)
    for _ in range(_ROUNDS):
        gram = matrix.T @ matrix
        change = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        matrix = matrix.addmm(matrix, change, beta=linear)
    return matrix


def _length(tensor: Tensor) -> Tensor:
    return torch.linalg.vector_norm(tensor).clamp(min=1e-20)


def _as_matrix(tensor: Tensor, like: Tensor) -> Tensor:
    """A view with the output channel as one axis, whether that is stored first or last."""
    in_memory_order = tensor.permute(sorted(range(like.ndim), key=like.stride, reverse=True))
    return in_memory_order.view((-1, len(like)) if like.stride(0) == 1 else (len(like), -1))
