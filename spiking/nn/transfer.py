"""Starting a network from another's weights: a head for other classes, and frozen layers."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Any

import torch
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.nn.compression import synapse_layers

# A new class starts with weak weights, so that its noise does not upset what is known.
_NEW_ROW_SCALE = 0.3


def head_of(network: nn.Module) -> Any:
    """The last dense layer or convolution."""
    if not (layers := synapse_layers(network)):
        raise SpikingError("This network has no dense layer or convolution to fine-tune.")
    return layers[-1]


def resize_head(network: nn.Module, outputs: int) -> None:
    """Give the head, and the neurons after it, this many outputs. Their values are left over."""
    head = head_of(network)
    for _, owner, name, tensor in list(_by_output(network)):
        rows = tensor.detach()[torch.arange(outputs) % len(tensor)]
        is_learned = isinstance(tensor, nn.Parameter)
        setattr(owner, name, nn.Parameter(rows, tensor.requires_grad) if is_learned else rows)
    setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", outputs)


@torch.no_grad()
def copy_weights(source: nn.Module, network: nn.Module, classes: Sequence[int | None]) -> None:
    """`classes` has the source's index of each class, or None for a new one."""
    weights, own = source.state_dict(), network.state_dict()
    group = len(head_of(network).weight) // len(classes)
    for path, owner, name, tensor in _by_output(source):
        new = tensor.float().mean(0).expand(group, *tensor.shape[1:])
        rows = [new if at is None else tensor[at * group : (at + 1) * group] for at in classes]
        if owner is head_of(source) and name == "weight":
            rows = [
                _NEW_ROW_SCALE * tensor.std() * torch.randn_like(row) if at is None else row
                for at, row in zip(classes, rows, strict=True)
            ]
        weights[path] = torch.cat(rows)
    for path in sorted(weights.keys() | own.keys()):
        if path not in weights or path not in own or weights[path].shape != own[path].shape:
            raise SpikingError(
                f"The pretrained network differs from this one in {path}. Leave the layers and "
                "the neurons as they were, as `train --from` and `spiking.fine_tune` do."
            )
    network.load_state_dict(weights)


def freeze(network: nn.Module, count: int) -> None:
    """Fix the first `count` layers of weights, with their norms and neurons.

    A negative count leaves that many of the last ones to learn.
    """
    layers = synapse_layers(network)
    if not -len(layers) <= count < len(layers):
        raise SpikingError(
            f"freeze={count} does not suit a network with {len(layers)} layers of weights. Give "
            f"at most {len(layers) - 1}, or -1 to train only the last."
        )
    for module in network.modules() if count else ():
        if module is layers[count]:
            return
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)


def _by_output(network: nn.Module) -> Iterator[tuple[str, nn.Module, str, Tensor]]:
    """The path, owner, name and value of each tensor that has a row for each output."""
    head, stored = head_of(network), network.state_dict()
    outputs = len(head.weight)
    for prefix, module in dropwhile(lambda pair: pair[1] is not head, network.named_modules()):
        tensors = *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)
        for name, tensor in tensors:
            path = f"{prefix}.{name}".lstrip(".")
            if path in stored and tensor.ndim and len(tensor) == outputs:
                yield path, module, name, tensor
