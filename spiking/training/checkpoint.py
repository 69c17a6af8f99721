"""A training's state after an epoch, so that it can go on from there."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from spiking.errors import SpikingError
from spiking.files import replacing

History = list[dict[str, float]]


def write_checkpoint(
    path: Path, network: torch.nn.Module, optimizer: torch.optim.Optimizer, history: History
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    copies = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(copies, {"history": json.dumps(history)}))


def resume(path: Path, network: torch.nn.Module, optimizer: torch.optim.Optimizer) -> History:
    """Restore `network` and `optimizer`, and return the epochs that they have been through."""
    parts: dict[str, dict[str, torch.Tensor]] = {}
    try:
        with safe_open(path, framework="pt") as file:
            history: History = json.loads(file.metadata()["history"])
            keys = file.keys()
            for key in keys:
                owner, name = key.split("/", 1)
                parts.setdefault(owner, {})[name] = file.get_tensor(key)
    except SafetensorError as error:
        raise SpikingError(f"The checkpoint {path} is damaged. Delete it to start over.") from error
    network.load_state_dict(parts.pop("network"))
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for index, state in parts.items():
        parameter = parameters[int(index)]
        # The fused optimizer needs its moments laid out in memory as the parameter is.
        optimizer.state[parameter] = {
            name: value.to(parameter.device)
            if name == "step"
            else torch.empty_like(parameter).copy_(value)
            for name, value in state.items()
        }
    return history
