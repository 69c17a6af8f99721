"""HDF5 and .npz files in each kind of storage, and the CSV that we write."""

import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.event_files import moving_ring
from spiking import Events, read, write
from spiking.io import DamagedFile, EventFile, ReadOptions, RecordingWarning

RING = moving_ring(150_000, 346, 260, 0.5)
COLUMNS = {name: getattr(RING, name) for name in "txyp"}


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
    with pytest.raises(DamagedFile, match=r"CRC.*x\.npy"):
        list(EventFile(str(path), ReadOptions()).chunks(size=size))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_an_npz_is_read_whole_and_by_time(tmp_path, method):
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w", method) as archive:
        for name, column in COLUMNS.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, column)
    assert read(path, (346, 260)) == RING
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
