"""One network that several ranks train together, each on its share of every batch."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

# From a float batch and its `(batch, class)` target probabilities to the loss and the logits.
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

# The option's name depends on torch's version.
_SYNC_BUFFERS = (
    "forward_sync_buffers"
    if "forward_sync_buffers" in signature(DistributedDataParallel).parameters
    else "broadcast_buffers"
)


class _Learner(nn.Module):
    """An objective calls its network directly, so the wrapper has to go around both."""

    def __init__(self, network: nn.Module, objective: Objective, weight: float) -> None:
        super().__init__()
        self.network, self.objective, self.weight = network, objective, weight

    def forward(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        loss, logits = self.objective(batch, targets)
        return loss * self.weight, logits.detach()


def distributed_objective(network: nn.Module, objective: Objective, weight: float) -> Objective:
    """`objective` with its gradients averaged over the ranks, this one's times `weight`."""
    # A static graph lets a network have parameters that it does not use.
    options: dict[str, Any] = {"static_graph": True, _SYNC_BUFFERS: False}
    return DistributedDataParallel(_Learner(network, objective, weight), **options)


@torch.no_grad()
def average_norm_statistics(network: nn.Module) -> None:
    """Each rank's batch norm has seen only its own shares. Afterwards all predict alike."""
    for name, buffer in network.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            distributed.all_reduce(buffer)
            buffer /= distributed.get_world_size()
