"""A training's state after an epoch, from which it can resume."""

from collections.abc import Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from spiking.errors import SpikingError
from spiking.utils.files import replacing

History = list[dict[str, float]]


def write_checkpoint(path: Path, parts: Sequence[Any], history: History) -> None:
    """`parts` are the network and its optimizers."""
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save([history, *(part.state_dict() for part in parts)], file)


def resume(path: Path, parts: Sequence[Any]) -> History:
    """Restore `parts`, and return the epochs that they have been through."""
    try:
        history, *states = torch.load(path, weights_only=True)
    except (RuntimeError, EOFError, UnpicklingError) as error:
        raise SpikingError(f"The checkpoint {path} is damaged. Delete it to start over.") from error
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    return list(history)
