"""MATLAB `.mat`: arrays at any depth of structs, or the six columns of CIFAR10-DVS's dat2mat.m."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError

from spiking.events import Sensor
from spiking.io.arrays import ArrayDecoder
from spiking.io.coding import Coding, infer_coding
from spiking.io.columns import Layout
from spiking.io.decoder import Columns, Position, ReadOptions
from spiking.io.orientation import is_asl_dvs, is_cifar10_dvs
from spiking.io.tables import EventTable, find_table

_DAT2MAT = Layout((0, 3, 4, 5), "us")
_DVS128, _DAVIS240 = Sensor(128, 128), Sensor(240, 180)


class Mat(ArrayDecoder):
    """SciPy cannot read part of a variable, so the whole file is loaded."""

    name = "a MATLAB table"
    strict_order = False
    library_errors = (MatReadError, OSError, ValueError, TypeError, IndexError, zlib.error)

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        self.is_hdf5 = head.startswith(b"MATLAB 7.3")
        with self.reading_header():
            if self.is_hdf5:
                with self._arrays() as arrays:
                    shapes = {name: array.shape[::-1] for name, array in arrays.items()}
            else:
                shapes = {
                    name: () if kind in ("struct", "cell") else shape
                    for name, shape, kind in whosmat(path, appendmat=False)
                }
        if [shape[1:] for shape in shapes.values()] == [(6,)] and options.columns is None:
            self.layout, self.sensor = _DAT2MAT, _DVS128
        elif is_asl_dvs(path, shapes):
            self.sensor = _DAVIS240

    @contextmanager
    def open_table(self, skips_rows: bool) -> Iterator[EventTable]:
        with self._arrays() as arrays:
            yield find_table(arrays, self.options)

    @contextmanager
    def _arrays(self) -> Iterator[dict[str, Any]]:
        if self.is_hdf5:
            import h5py

            from spiking.io.hdf5 import all_datasets

            with h5py.File(self.path, locking=False) as file:
                yield all_datasets(file)
        else:
            variables = loadmat(self.path, appendmat=False).items()
            yield dict(leaf for variable in variables for leaf in _leaves(*variable))

    def seek(self, time_us: int) -> Position | None:
        return None

    def find_coding(self, table: EventTable, sample: list[np.ndarray]) -> Coding:
        # Orchard's AER functions keep events in a struct named TD, and count pixels from 1.
        coding = infer_coding(self.scan(table), self.options.size, table.leaf == "td")
        return coding._replace(origin=0) if self.sensor else coding

    def columns(self, table: EventTable, rows: slice) -> Columns:
        t, x, y, p = super().columns(table, rows)
        if self.sensor:  # Only dat2mat.m's and ASL-DVS's have one. Both count rows from the bottom.
            y = self.sensor.height - 1 - y
        is_transposed = self.layout == _DAT2MAT and is_cifar10_dvs(self.path)
        return (t, y, x, p) if is_transposed else (t, x, y, p)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the numeric arrays within structs and cell arrays, each with its path."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.kind in "biuf":
        yield path, value if any(value.shape) else value.reshape(0)  # MATLAB's [] is 0x0.
    elif value.dtype.hasobject:
        for number, item in enumerate(value.ravel("F"), 1):
            inner = path if value.size == 1 else f"{path}({number})"
            for name in value.dtype.names or ():
                yield from _leaves(f"{inner}/{name}", item[name])
            if not value.dtype.names:
                yield from _leaves(inner, item)
