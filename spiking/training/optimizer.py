"""AdamW for parameters in any memory order, and Muon for the weights of convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_MUON_MOMENTUM = 0.9
# Jordan et al. (2024): five rounds of this polynomial take every singular value to about 1.
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)


class Optimizer:
    """Both rates are multiplied by `pace`, a tensor, so that a CUDA graph can follow a schedule.

    AdamW decays weights, but not biases and gains. With a `muon_rate`, a convolution's weights
    instead move by that share of their length, and keep it: a norm or a gain sets their scale.

    torch's optimizer classes take two seconds to import its compiler, and copy every gradient that
    is not in the usual memory order. Its function for AdamW does neither.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        learning_rate: float,
        weight_decay: float,
        muon_rate: float,
    ) -> None:
        self.pace = torch.ones((), device=parameters[0].device)
        self._learning_rate, self._weight_decay, self._muon_rate = (
            learning_rate,
            weight_decay,
            muon_rate,
        )
        self._parameters = parameters
        self._means = [torch.zeros_like(_in_memory_order(one, one)) for one in parameters]
        self._squares = [torch.zeros_like(mean) for mean in self._means]
        self._steps = [torch.zeros_like(self.pace) for _ in parameters]

    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint has to save and restore."""
        kinds = {"mean": self._means, "square": self._squares, "steps": self._steps}
        return {f"{kind}/{at}": tensor for kind in kinds for at, tensor in enumerate(kinds[kind])}

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        by_decay: dict[float, list[tuple[Tensor, ...]]] = {}
        for parameter, mean, *rest in zip(
            self._parameters, self._means, self._squares, self._steps, strict=True
        ):
            if parameter.grad is None:
                continue
            values, gradient = (
                _in_memory_order(one, parameter) for one in (parameter, parameter.grad)
            )
            if self._muon_rate and parameter.ndim == 4:
                # The output channel is stored first or last, so either way this is a plain matrix.
                shape = (-1, len(parameter)) if parameter.stride(0) == 1 else (len(parameter), -1)
                self._turn(values.view(shape), gradient.view(shape), mean.view(shape))
            else:
                decay = self._weight_decay if parameter.ndim > 1 else 0.0
                by_decay.setdefault(decay, []).append((values, gradient, mean, *rest))
        for decay, rows in by_decay.items():
            weights, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
            adamw(
                weights,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.pace * self._learning_rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )

    def _turn(self, weights: Tensor, gradient: Tensor, mean: Tensor) -> None:
        mean.lerp_(gradient, 1 - _MUON_MOMENTUM)
        direction = _unit(orthogonalised(gradient.lerp(mean, _MUON_MOMENTUM)))
        length = weights.norm()
        weights.copy_(length * _unit(weights - direction * (length * self.pace * self._muon_rate)))


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values of about 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = _unit(matrix)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix


def _unit(tensor: Tensor) -> Tensor:
    return tensor / tensor.norm().clamp(min=1e-20)


def _in_memory_order(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.detach().permute(sorted(range(like.ndim), key=like.stride, reverse=True))
