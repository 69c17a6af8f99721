"""A training's state after an epoch, from which it can resume."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from spiking.errors import SpikingError
from spiking.utils.epochs import History
from spiking.utils.files import replacing


def write_checkpoint(path: Path, parts: Sequence[Any], history: History) -> None:
    """`parts` are the network, its sampler, its best weights and its optimizers."""
    # In memory first, since torch reports a full disk as a RuntimeError that does not say so.
    torch.save([history, *(part.state_dict() for part in parts)], content := BytesIO())
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())


def resume(path: Path, parts: Sequence[Any]) -> History:
    """Restore `parts`, and return the epochs that they have been through."""
    try:
        with ZipFile(path) as archive:  # torch writes checksums, but does not check them
            if archive.testzip():
                raise BadZipFile
        history, *states = torch.load(path, weights_only=True)
    except (BadZipFile, RuntimeError, EOFError, UnpicklingError) as error:
        raise SpikingError(f"The checkpoint {path} is damaged. Delete it to start over.") from error
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    return list(history)
