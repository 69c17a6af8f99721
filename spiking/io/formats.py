"""Choosing a file's decoder: by its content, or by its suffix if the format has no magic bytes."""

import os
from functools import cache
from importlib import import_module

from spiking.errors import SpikingError
from spiking.io.decoder import Decoder, NotEvents, ReadOptions
from spiking.io.prophesee_header import PropheseeHeader

HEAD_BYTES = 8192
_BY_CONTENT = {
    b"#!AER-DAT2": "aedat2.Aedat2",
    b"#!AER-DAT3.1": "aedat3.Aedat3",
    b"#!AER-DAT4": "aedat4.Aedat4",
    b"\x89HDF\r\n\x1a\n": "hdf5.Hdf5",
    b"\x93NUMPY": "npy.Npy",
    b"PK\x03\x04": "npy.Npz",
    b"MATLAB ": "matlab.Mat",
    b"Event Stream\x02": "event_stream.EventStream",
    b"#ROSBAG V2.0": "rosbag.RosBag",
    b"\x89MCAP0\r\n": "rosbag.RosBag",
    b"SQLite format 3\0": "rosbag.RosBag",
}
_BY_PROPHESEE_ENCODING = {
    "DAT": "prophesee.Dat",
    "EVT2": "prophesee.Evt2",
    "EVT21": "prophesee.Evt21",
    "EVT3": "prophesee.Evt3",
}
TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
_BY_SUFFIX = {
    ".bin": "atis.Atis",
    ".bs1": "atis.Bs1",
    ".bs2": "atis.Bs2",
    ".dat": "prophesee.Dat",
    **dict.fromkeys(TEXT_SUFFIXES, "text.Text"),
}
DECODERS = {*_BY_CONTENT.values(), *_BY_PROPHESEE_ENCODING.values(), *_BY_SUFFIX.values()}
SUFFIXES = frozenset(
    {*_BY_SUFFIX, ".aedat", ".aedat2", ".aedat3", ".aedat4", ".raw", ".es"}
    | {".bag", ".db3", ".mcap", ".npy", ".npz", ".h5", ".hdf5", ".mat"}
)

_SAVE_ARRAYS = "save its columns with numpy.savez(path, t=t, x=x, y=y, p=p)"
_UNPACK = "a compressed file or archive", "Unpack it first"
_VIDEO = "a video", "To make events from it, use `spiking simulate` or v2e"
# Keyed by magic bytes or suffix: the format's name, and how to convert it.
_UNSUPPORTED: dict[bytes | str, tuple[str, str]] = {
    b"#!AER-DAT1": ("AEDAT 1.0", "Play it in jAER and log it again, which writes AEDAT 2.0"),
    b"#!AER-DAT3.0": ("AEDAT 3.0", f"Import it with AedatTools, and {_SAVE_ARRAYS}"),
    b"Event Stream": (
        "an Event Stream file of a version other than 2",
        f"Read it with the sepia release that wrote it, and {_SAVE_ARRAYS}",
    ),
    b"#ROS": ("a ROS bag older than version 2.0", "Convert it with `rosbag fix`"),
    b"PAR1": ("Parquet", f"Load it with pandas.read_parquet, and {_SAVE_ARRAYS}"),
    b"ARROW1": ("Arrow (Feather)", f"Load it with pandas.read_feather, and {_SAVE_ARRAYS}"),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook", "Save it as CSV"),
    **dict.fromkeys(
        [b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"],
        ("a pickle", f"Loading one can run code. If you trust it, load it and {_SAVE_ARRAYS}"),
    ),
    **dict.fromkeys([b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"], _UNPACK),
    **dict.fromkeys([b"7z\xbc\xaf", b"Rar!", ".tar"], _UNPACK),
    **dict.fromkeys([".mp4", ".avi", ".mov", ".mkv"], _VIDEO),
    ".bs3": ("SLAYER's 3-D spike format", f"Load it with read3Dspikes, and {_SAVE_ARRAYS}"),
}


def open_decoder(path: str, options: ReadOptions) -> Decoder:
    if os.path.isdir(path):
        if not is_bag_folder(path):
            raise NotEvents("This is a folder, and not a ROS 2 bag. Open it with spiking.dataset.")
        return _decoder_class("rosbag.RosBag")(path, b"", options)
    with open(path, "rb", buffering=0) as file:
        head = file.read(HEAD_BYTES)
    return _decoder_class(_decoder_name(head, os.path.splitext(path)[1].lower()))(
        path, head, options
    )


def is_bag_folder(path: str) -> bool:
    """Whether a folder is a ROS 2 bag, which is one recording however many files it holds."""
    try:
        with open(os.path.join(path, "metadata.yaml"), "rb") as file:
            return b"rosbag2_bagfile_information" in file.read(HEAD_BYTES)
    except OSError:
        return False


def is_something_else(path: str) -> bool:
    """Whether a file clearly holds no events. False for a damaged or ambiguous one."""
    try:
        next(open_decoder(path, ReadOptions()).blocks(None, 1), None)
    except (SpikingError, OSError) as error:
        return isinstance(error, NotEvents) or os.path.getsize(path) == 0
    return False


def _decoder_name(head: bytes, suffix: str) -> str:
    if not head:
        raise SpikingError("The file is empty. Remove it, or copy it again.")
    if head.startswith(b"version https://git-lfs"):
        raise SpikingError("This is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
    for magic, name in _BY_CONTENT.items():
        if head.startswith(magic):
            return name
    encoding = PropheseeHeader(head).encoding if head.startswith(b"% ") else None
    if encoding in _BY_PROPHESEE_ENCODING:
        return _BY_PROPHESEE_ENCODING[encoding]
    if encoding and suffix not in TEXT_SUFFIXES:
        raise SpikingError(
            f"This is Prophesee's {encoding} format, which is not supported. If it holds events, "
            "convert it with metavision_file_to_hdf5."
        )
    for key, (name, advice) in _UNSUPPORTED.items():
        # A format with no header may start with any few bytes.
        is_magic = isinstance(key, bytes) and (len(key) > 4 or suffix not in _BY_SUFFIX)
        if key == suffix or (is_magic and head.startswith(key)):  # type: ignore[arg-type]
            raise SpikingError(f"This is {name}, which is not supported. {advice}.")
    if suffix not in _BY_SUFFIX:
        raise NotEvents(
            "This is not an event recording in a known format: AEDAT 2.0, 3.1 or 4, EVT 2.0, 2.1 "
            "or 3.0, DAT, Event Stream, a ROS bag, HDF5, NumPy, MATLAB, or a file named .bin "
            f"(ATIS), .bs1, .bs2, .csv, .tsv or .txt. If another program reads it, {_SAVE_ARRAYS}."
        )
    return _BY_SUFFIX[suffix]


@cache
def _decoder_class(name: str) -> type[Decoder]:
    """Import decoders lazily, because some need libraries that are slow to load."""
    module, _, attribute = name.partition(".")
    return getattr(import_module(f"spiking.io.{module}"), attribute)
