"""Text tables and containers of arrays."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from benchmarks.event_files import moving_ring
from spiking import Events, SpikingError, read
from spiking.io import DamagedFile, EventFile, ReadOptions, RecordingWarning, as_array

EXPECTED = Events([1501, 250_000], [30, 7], [12, 40], [0, 1])
RING = moving_ring(3000, 346, 260, 0.5)
COLUMNS = {name: getattr(RING, name) for name in "txyp"}
MATRIX = np.stack([RING.x, RING.y, RING.t, RING.p], axis=1)


def table(tmp_path, text):
    (path := tmp_path / "events.csv").write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "t,x,y,p\n1501,30,12,0\n250000,7,40,1\n",
        "1501 30 12 0\n250000 7 40 1",
        "30,12,0,1501\r7,40,1,250000\r",
        "\ufeffMy export\r\n\r\nPolarity;X;Y;Time (s)\r\n"
        "-1;30;12;0,001501\r\n;;;\r\n+1;7;40;0,25\r\n",
        "# made by hand\n# t x y p\n1.501e3\t30\t12\tFALSE\n# more\n2.5E+05\t7.0\t40\tTrue\n\n",
        '"","timestamp_ms","x","y","on","note"\n'
        '"0","1.501","30","12","false","a, b"\n1,250,7,40,true,\n',
        "  time [ns]   x   y  pol\n    1501000  30  12    0  \n  250000000   7  40    1\n",
        "t | col | row | p |\n1501 | 30 | 12 | 0 |\n250000 | 7 | 40 | 1 |\n",
        't,x,y,p,note\n1501,30,12,0,"unclosed\n250000,7,40,1,a\n',
        "0.001501000 30 12 0\n0.249999999 7 40 1\n",
        "Time;x;y;p\n[ms];px;px;-\n1,501;30;12;0\n250;7;40;1\n",
        "t,x,y,p\n-,-,-,-\n1501,30,12,0\n250000,7,40,1\n",
        "t/s, x, y, p\n0.001501, 30, 12, 0\n.25, 7, 40, 1\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert read(table(tmp_path, text)) == EXPECTED
    assert (
        Events.join(EventFile(str(tmp_path / "events.csv"), ReadOptions()).chunks(size=1))
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("text", "option", "reading"),
    [
        ("t,x,y,p\n1.501,30,12,0\n250,7,40,1\n", "--time-unit", {"time_unit": "ms"}),
        ("a,b,c,d\n1501,12,30,0\n250000,40,7,1\n", "--columns", {"columns": "t,y,x,p"}),
        ("9,1501,30,12,0\n9,250000,7,40,1\n", "--columns", {"columns": "_,t,x,y,p"}),
        ("t,x,y,p\n250000,7,40,1\n1501,30,12,0\n", "--sort", {"sort": True}),
    ],
)
def test_what_cannot_be_known_names_its_option(tmp_path, text, option, reading):
    with pytest.raises(SpikingError, match=option):
        read(table(tmp_path, text))
    assert read(table(tmp_path, text), **reading) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,0\n4,5,6,1\n", "t,x,y,p and x,y,t,p alike"),
        ("t,x,y,p\n1,2,3,1\n2,2,3,2\n", "Polarity"),
        ("t,x,y,p\r\n1,2,3,0\r\n\r\n4,5", "Line 4 .* too few"),
        ("t,x,y,p\n1,2,3,0\n4,,6,1\n", "Line 3 .* blank"),
        ("t,x,y,p\n1,2,3,0\n1,234,5,6,1\n", "Line 3 .* too many"),
        ("t,x,y,p\n1,2.5,3,0\n", "Line 2 .* fraction"),
        ("t,x,y,p\n1,4294967297,3,0\n", "Line 2"),
        ("t,x,y,p\n1,-2,3,0\n", "x = -2"),
        ("t_us;x;y;p\n1.501;2;3;0\n", "unit is unclear"),
        ("t,x,y,p\n1589163147368868000,2,3,0\n", "--time-unit"),
        ("10,20,oops,0\n20,9,3,1\n30,2,1,0\n", "Line 1"),
        ("t,x,y,p\n1,2,3,0\n#DIV/0!,2,3,0\n", "Line 3"),
        ("#N/A,20,3,0\n20,9,3,1\n30,2,1,0\n", "Line 1"),
        ("t,x,y,p\nminutes,px,px,-\n1,2,3,0\n", "Line 2"),
        ("t,x,y,p\n#N/A,#N/A,#N/A,#N/A\n1,2,3,0\n", "Line 2"),
        ('t,x,y,p\n"1,017,612",2,3,0\n', "Line 2 .* thousands"),
        ("t;x;y;p\n1.017.612;2;3;0\n", "Line 2 .* thousands"),
        ("Some notes\non the recording\n", "neither events"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(tmp_path, text, message):
    with pytest.raises(SpikingError, match=message):
        read(table(tmp_path, text))


@given(st.integers(0, 2 * 10**15))
def test_seconds_are_exact_to_the_microsecond(tmp_path_factory, time_us):
    text = f"t_s,x,y,p\n{time_us // 10**6}.{time_us % 10**6:06}499,0,0,1\n"
    assert read(table(tmp_path_factory.getbasetemp(), text)).t[0] == time_us


def write_hdf5(path, arrays, **settings):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **settings if np.ndim(array) else {})


DSEC = {f"events/{name}": np.uint32(column) for name, column in COLUMNS.items()}
DSEC |= {"events/t": np.uint32(RING.t - RING.t[0]), "t_offset": RING.t[0], "ms_to_idx": [0, 5]}
SAVERS = {
    "records.npy": lambda path: np.save(path, as_array(RING)),
    "matrix.npy": lambda path: np.save(path, MATRIX.astype(float)),
    "by_column.npy": lambda path: np.save(path, np.asfortranarray(MATRIX)),
    "lying.npy": lambda path: np.save(path, MATRIX.T.astype(">i8", order="C")),
    "lying_by_column.npy": lambda path: np.save(path, MATRIX.T),
    "columns.npz": lambda path: np.savez(path, **COLUMNS, width=346, height=260),
    "packed.npz": lambda path: np.savez_compressed(path, events=MATRIX, label=3),
    "plain.h5": lambda path: write_hdf5(path, COLUMNS),
    "records.h5": lambda path: write_hdf5(path, {"CD/events": as_array(RING)}),
    "dsec.h5": lambda path: write_hdf5(path, DSEC, **hdf5plugin.Blosc()),
    "columns.mat": lambda path: savemat(path, COLUMNS),
    "struct.mat": lambda path: savemat(path, {"events": COLUMNS}, oned_as="column"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_arrays_whole_in_chunks_by_time_and_cut_off(tmp_path, name):
    SAVERS[name](path := tmp_path / name)
    file = EventFile(str(path), ReadOptions((346, 260)))
    assert file.read() == Events.join(file.chunks(size=700)) == RING
    assert file.read(100_000, 200_000) == RING.between(100_000, 200_000)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(SpikingError, match=rf"{name}: It is cut off"):
        file.read()


def test_the_sound_rows_of_a_cut_off_array_are_salvaged(tmp_path):
    np.save(path := tmp_path / "a.npy", as_array(RING))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DamagedFile):
        read(path)
    with pytest.warns(RecordingWarning):
        assert read(path, salvage=True).t.tolist() == RING.t[:-4].tolist()


def test_dat2mat_matches_the_aedat_file_it_came_from(tmp_path):
    """dat2mat.m gives address 0x0102 as x = 126, y = 1 and ON, and 0x7FFF as 0, 127, OFF."""
    savemat(tmp_path / "a.mat", {"out1": [[7.0, -1, 0, 126, 1, 1], [9, -1, 0, 0, 127, -1]]})
    assert read(tmp_path / "a.mat") == Events([7, 9], [126, 0], [126, 0], [1, 0], 128, 128)


def test_arrays_that_are_unclear_or_unsafe_are_refused(tmp_path):
    np.savez(tmp_path / "seconds.npz", **COLUMNS | {"t": RING.t / 1e6})
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    with h5py.File(tmp_path / "absurd.h5", "w") as file:
        for name in "txyp":
            file.create_dataset(name, (10**13,), "i8", chunks=(1000,))
    write_hdf5(tmp_path / "stereo.h5", {"left/events": MATRIX, "right/events": MATRIX})
    for name, message in {
        "seconds.npz": "--time-unit",
        "pickled.npy": "pickled",
        "absurd.h5": "never written",
        "stereo.h5": "several recordings",
    }.items():
        with pytest.raises(SpikingError, match=message):
            read(tmp_path / name)
    assert read(tmp_path / "seconds.npz", (346, 260), time_unit="s") == RING
