"""Choosing a file's decoder: by its content, or by its suffix if the format has no magic bytes."""

import os
import re
from functools import cache
from importlib import import_module

from spiking.errors import SpikingError
from spiking.io.decoder import Decoder, NotEvents, ReadOptions

HEAD_BYTES = 8192
_BY_CONTENT = {
    b"#!AER-DAT2": "aedat2.Aedat2",
    b"#!AER-DAT3.1": "aedat3.Aedat3",
    b"#!AER-DAT4": "aedat4.Aedat4",
    b"\x89HDF\r\n\x1a\n": "hdf5.Hdf5",
    b"\x93NUMPY": "npy.Npy",
    b"PK\x03\x04": "npy.Npz",
    b"MATLAB ": "matlab.Mat",
}
_PROPHESEE_TEXT = re.compile(rb"% [^\x00-\x08]*")
_BY_PROPHESEE_HEADER = {
    re.compile(rb"^% (data file containing|version 2\b)", re.I | re.M): "prophesee.Dat",
    re.compile(rb"^% (evt 3\.0|format evt3\b)", re.I | re.M): "prophesee.Evt3",
    re.compile(rb"^% (evt 2\.0|format evt2\b(?!\.1))", re.I | re.M): "prophesee.Evt2",
}
TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
_BY_SUFFIX = {".bin": "atis.Atis", **dict.fromkeys(TEXT_SUFFIXES, "text.Text")}
DECODERS = {*_BY_CONTENT.values(), *_BY_PROPHESEE_HEADER.values(), *_BY_SUFFIX.values()}
SUFFIXES = frozenset(
    {*_BY_SUFFIX, ".aedat", ".aedat2", ".aedat3", ".aedat4", ".raw", ".dat"}
    | {".npy", ".npz", ".h5", ".hdf5", ".mat"}
)


def open_decoder(path: str, options: ReadOptions) -> Decoder:
    with open(path, "rb", buffering=0) as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise SpikingError("The file is empty. Remove it, or copy it again.")
    name = next((name for magic, name in _BY_CONTENT.items() if head.startswith(magic)), None)
    if name is None and (text := _PROPHESEE_TEXT.match(head)):
        name = next(
            (name for line, name in _BY_PROPHESEE_HEADER.items() if line.search(text[0])), None
        )
    if head.startswith(b"version https://git-lfs"):
        raise SpikingError("This is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
    name = name or _BY_SUFFIX.get(os.path.splitext(path)[1].lower())
    if name is None:
        raise NotEvents(
            "This is not an event recording in a known format: AEDAT 2.0, 3.1 or 4, EVT 2.0 or "
            "3.0, DAT, HDF5, NumPy, MATLAB, or a file named .bin (ATIS), .csv, .tsv or .txt."
        )
    return _decoder_class(name)(path, head, options)


def is_something_else(path: str) -> bool:
    """Whether a file clearly holds no events. False for a damaged or ambiguous one."""
    try:
        next(open_decoder(path, ReadOptions()).blocks(None, 1), None)
    except (SpikingError, OSError) as error:
        return isinstance(error, NotEvents) or os.path.getsize(path) == 0
    return False


@cache
def _decoder_class(name: str) -> type[Decoder]:
    """Import decoders lazily, because some need libraries that are slow to load."""
    module, _, attribute = name.partition(".")
    return getattr(import_module(f"spiking.io.{module}"), attribute)
