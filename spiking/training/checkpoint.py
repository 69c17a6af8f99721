"""A training's state after an epoch, so that it can go on from there."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from spiking.errors import SpikingError
from spiking.training.optimizer import Optimizer
from spiking.utils.files import replacing

History = list[dict[str, float]]


def write_checkpoint(
    path: Path, network: torch.nn.Module, optimizer: Optimizer, history: History
) -> None:
    tensors = _tensors(network, optimizer)
    copies = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(copies, {"history": json.dumps(history)}))


def resume(path: Path, network: torch.nn.Module, optimizer: Optimizer) -> History:
    """Restore `network` and `optimizer`, and return the epochs that they have been through."""
    try:
        with safe_open(path, framework="pt") as file:
            for name, tensor in _tensors(network, optimizer).items():
                tensor.copy_(file.get_tensor(name))
            history: History = json.loads(file.metadata()["history"])
    except SafetensorError as error:
        raise SpikingError(f"The checkpoint {path} is damaged. Delete it to start over.") from error
    return history


def _tensors(network: torch.nn.Module, optimizer: Optimizer) -> dict[str, torch.Tensor]:
    own = {f"network/{name}": value for name, value in network.state_dict().items()}
    return own | optimizer.state()
