"""ImageNet weights, from the model hub or from the user's disk."""

import re
from pathlib import Path

import torch
from torch import Tensor, nn

from spiking.errors import SpikingError, import_optional

RANDOM = "random"
_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt")


def imagenet_weights(source: str, model: nn.Module, usual: str) -> dict[str, Tensor]:
    """Every tensor of `model`, a timm network, from `source`: a hub name, a file or a folder.

    `usual` is the hub name of weights that suit it.
    """
    fix = (
        f"Download model.safetensors from https://huggingface.co/{usual} into a folder, and set "
        "weights to that folder."
    )
    timm, path = import_optional("timm", "video"), Path(source).expanduser()
    if path.is_dir():
        path = _file_in(path, usual, fix)
    elif not path.exists() and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise SpikingError(f"The weights {source} do not exist. {fix}")
    try:
        if path.exists():
            found = timm.models.load_state_dict(str(path))
        else:
            found = timm.models.load_state_dict_from_hf(source)
    except Exception as error:  # the hub's and the file readers' errors share no other base
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise SpikingError(f"Cannot get the weights {source}: {reason}. {fix}") from error
    wanted = model.state_dict()
    # Files from before torch counted a batch norm's batches lack these.
    found = {name: torch.tensor(0) for name in wanted if name.endswith("_tracked")} | dict(found)
    for name, tensor in wanted.items():
        if name not in found or found[name].shape != tensor.shape:
            raise SpikingError(f"The weights {source} are for another network than {usual}. {fix}")
    return {name: found[name].to(tensor.dtype) for name, tensor in wanted.items()}


def _file_in(folder: Path, usual: str, fix: str) -> Path:
    """The folder's weights. Among several networks' files, the name tells which is meant."""
    architecture = usual.partition("/")[2].partition(".")[0]
    files = [file for suffix in _SUFFIXES for file in sorted(folder.rglob(f"*{suffix}"))]
    named = [file for file in files if architecture in str(file.relative_to(folder))]
    if not files:
        raise SpikingError(f"{folder} holds no weights. {fix}")
    return (named or files)[0]
