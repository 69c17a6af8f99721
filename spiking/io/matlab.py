"""MATLAB `.mat`: named arrays, or the six columns of CIFAR10-DVS's dat2mat.m."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError

from spiking.events import Sensor
from spiking.io.arrays import ArrayDecoder, EventTable, find_table
from spiking.io.clock import MAX_JITTER_US
from spiking.io.columns import Layout
from spiking.io.decoder import Columns, Position, ReadOptions

_DAT2MAT = Layout((0, 3, 4, 5), "us")
_DVS128 = Sensor(128, 128)


class Mat(ArrayDecoder):
    """SciPy cannot read part of a variable, so the whole file is loaded."""

    name = "a MATLAB table"
    max_jitter_us = MAX_JITTER_US
    library_errors = (MatReadError, OSError, ValueError, TypeError, IndexError, zlib.error)

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        self.is_hdf5 = head.startswith(b"MATLAB 7.3")
        with self.reading_header():
            if self.is_hdf5:
                with self._hdf5_arrays() as arrays:
                    shapes = [array.shape[::-1] for array in arrays.values()]
            else:
                shapes = [shape for _, shape, _ in whosmat(path, appendmat=False)]
        if len(shapes) == 1 and shapes[0][1:] == (6,) and options.columns is None:
            self.layout, self.sensor = _DAT2MAT, _DVS128

    @contextmanager
    def open_table(self, skips_rows: bool) -> Iterator[EventTable | None]:
        if self.is_hdf5:
            with self._hdf5_arrays() as arrays:
                yield find_table(arrays)
            return
        arrays = {}
        for name, value in loadmat(self.path, appendmat=False).items():
            if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:  # a struct
                arrays.update(zip(value.dtype.names, value.item(), strict=True))
            elif isinstance(value, np.ndarray):
                arrays[name] = value
        yield find_table(arrays)

    @contextmanager
    def _hdf5_arrays(self) -> Iterator[dict]:
        import h5py

        with h5py.File(self.path, locking=False) as file:
            yield {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}

    def seek(self, time_us: int) -> Position | None:
        return None

    def columns(self, table: EventTable, rows: slice) -> Columns:
        t, x, y, p = super().columns(table, rows)
        # dat2mat.m counts rows from the bottom.
        return t, x, _DVS128.height - 1 - y if self.layout == _DAT2MAT else y, p
