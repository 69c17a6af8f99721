"""HDF5 columns and zip members, which we read ourselves, against the libraries that wrote them."""

import zipfile

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.event_files import moving_ring
from spiking import Events, read, write
from spiking.io import DamagedFile, EventFile, ReadOptions, RecordingWarning
from spiking.io.hdf5_columns import MappedColumn, column_map

RING = moving_ring(150_000, 346, 260, 0.5)
COLUMNS = {name: getattr(RING, name) for name in "txyp"}
FILTERS = {
    "none": {},
    "checksum": {"fletcher32": True},
    "gzip": {"compression": "gzip"},
    "all three": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "Blosc": dict(hdf5plugin.Blosc("zstd")),
}


def without_the_library(path, values, rows, **settings):
    with h5py.File(path, "w") as file:
        where = column_map(file.create_dataset("a", data=values, **settings))
    with path.open("rb") as file, pytest.MonkeyPatch.context() as patch:
        patch.delattr(h5py, "File")
        return MappedColumn(file, where)[rows]


@pytest.mark.parametrize("filters", FILTERS)
@given(st.sampled_from(["<i8", ">u4", "u1", "<f4", "?"]), st.integers(1, 3000), st.data())
def test_any_rows_of_a_column_are_as_written(tmp_path_factory, filters, dtype, length, data):
    largest = data.draw(st.sampled_from([1, 9, 2**32]))  # the last does not compress
    values = np.random.default_rng(length).integers(0, largest, length).astype(dtype)
    rows = slice(*sorted(data.draw(st.integers(0, length)) for _ in range(2)))
    chunks = data.draw(st.integers(length // 4 + 1, length))
    path = tmp_path_factory.getbasetemp() / "column.h5"
    found = without_the_library(path, values, rows, chunks=(chunks,), **FILTERS[filters])
    np.testing.assert_array_equal(found, values[rows], strict=True)


@given(st.binary(min_size=1, max_size=9), st.integers(1, 40_000))
@example(b"\xff", 2)
@example(b"\xff", 40_001)
def test_the_checksum_is_the_librarys(tmp_path_factory, pattern, repeats):
    values, path = np.frombuffer(pattern * repeats, "u1"), tmp_path_factory.getbasetemp() / "sum.h5"
    rows = slice(0, len(values))
    found = without_the_library(path, values, rows, chunks=values.shape, fletcher32=True)
    assert found.tobytes() == pattern * repeats


@pytest.mark.parametrize("settings", [{}, {"compression": "lzf"}, {"chunks": (100,)}])
def test_any_storage_gives_the_same_events(tmp_path, settings):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for name, column in COLUMNS.items():
            file.create_dataset(name, data=column, **settings)
    file = EventFile(str(path), ReadOptions((346, 260)))
    assert file.read() == Events.join(file.chunks(size=40_000)) == RING


def flip_a_bit_in(path, values):
    content = bytearray(path.read_bytes())
    content[content.index(values.tobytes())] ^= 1
    path.write_bytes(content)


def test_a_flipped_bit_in_our_hdf5_is_seen_and_the_chunks_before_it_are_salvaged(tmp_path):
    write(path := tmp_path / "a.h5", RING)
    flip_a_bit_in(path, RING.x[120_000:120_020].astype("<u2"))
    with pytest.raises(DamagedFile):
        read(path)
    with pytest.warns(RecordingWarning):
        np.testing.assert_array_equal(read(path, salvage=True).x, RING.x[:100_000])


@pytest.mark.parametrize("size", [2**30, 40_000])
def test_a_flipped_bit_in_an_npz_is_seen(tmp_path, size):
    np.savez(path := tmp_path / "a.npz", **COLUMNS)
    flip_a_bit_in(path, RING.x[1000:1020])
    with pytest.raises(DamagedFile, match=r"x\.npy fails its checksum"):
        list(EventFile(str(path), ReadOptions()).chunks(size=size))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_an_npz_is_read_whole_and_by_time(tmp_path, method):
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w", method) as archive:
        for name, column in COLUMNS.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, column)
    assert read(path, (346, 260)) == RING
    if method != zipfile.ZIP_BZIP2:  # slow to seek in
        late = read(path, (346, 260), start_us=400_000, end_us=410_000)
        assert late == RING.between(400_000, 410_000)


@given(
    st.lists(
        st.tuples(st.integers(-(2**61), 2**61), *[st.integers(0, 8191)] * 2, st.integers(0, 1))
    )
)
@example([(10**n + step, 9, 10, 1) for n in range(19) for step in (-1, 0)])
def test_csv_is_written_as_python_prints_it(tmp_path_factory, rows):
    rows, path = sorted(rows), tmp_path_factory.getbasetemp() / "printed.csv"
    assert write(path, Events(*np.array(rows, np.int64).reshape(-1, 4).T)) == len(rows)
    assert path.read_text() == "t,x,y,p\n" + "".join(f"{t},{x},{y},{p}\n" for t, x, y, p in rows)
