"""Choosing a file's decoder: by its content, and by its suffix where the format has no mark."""

import os
from functools import cache
from importlib import import_module

from spiking.errors import SpikingError
from spiking.io.decoder import Decoder, ReadOptions

HEAD_BYTES = 4096
_BY_CONTENT = {
    b"#!AER-DAT2": "aedat2.Aedat2",
    b"#!AER-DAT4": "aedat4.Aedat4",
}
_BY_SUFFIX = {".bin": "atis.Atis"}
TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
SUFFIXES = frozenset({*_BY_SUFFIX, ".aedat", ".aedat2", ".aedat4"})


def open_decoder(path: str, options: ReadOptions) -> Decoder:
    with open(path, "rb", buffering=0) as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise SpikingError("The file is empty. Remove it, or copy it again.")
    name = next((name for mark, name in _BY_CONTENT.items() if head.startswith(mark)), None)
    name = name or _BY_SUFFIX.get(os.path.splitext(path)[1].lower())
    if name is None:
        raise SpikingError(
            "This is not an event recording in a known format: AEDAT 2.0 or 4, or ATIS .bin."
        )
    return _decoder_class(name)(path, head, options)


@cache
def _decoder_class(name: str) -> type[Decoder]:
    """Formats are imported when met, since some stand on libraries that are slow to load."""
    module, _, attribute = name.partition(".")
    return getattr(import_module(f"spiking.io.{module}"), attribute)
