"""Codings of polarity, MATLAB's pixels, 1-D sensors, and containers with several tables."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from benchmarks.event_files import moving_ring
from spiking import Events, SpikingError, read, write
from spiking.io import EventFile, ReadOptions, RecordingWarning, as_array, as_clip

RING = moving_ring(3000, 346, 260, 0.5)
OTHER = Events([1, 2, 3], [7, 8, 9], [0, 1, 2], [1, 0, 1])
COCHLEA = Events(RING.t, RING.x, 0 * RING.y, RING.p * 0 + 1)


def columns(events, origin=0):
    return {"ts": events.t, "x": events.x + origin, "y": events.y + origin, "p": events.p}


def saved(path, arrays):
    """Save columns, or dicts of columns where the format can nest them."""
    flat = {}
    for name, value in arrays.items():
        nested = isinstance(value, dict)
        flat |= {f"{name}/{key}": one for key, one in value.items()} if nested else {name: value}
    if path.suffix == ".mat":
        savemat(path, arrays)
    elif path.suffix == ".npz":
        np.savez(path, **flat)
    elif path.suffix == ".csv":
        pd.DataFrame(arrays).to_csv(path)
    elif path.suffix == ".npy":
        np.save(path, np.rec.fromarrays(arrays.values(), names=list(arrays)))
    else:
        with h5py.File(path, "w", track_order=True) as file:
            file.update(flat)
    return path


SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".npy", ".npz", ".h5", ".mat"])


@SUFFIXES
@pytest.mark.parametrize(("off", "on"), [(0, 1), (-1, 1), (1, 2), (0, 255), (255, 1)])
def test_any_usual_polarity_even_if_the_first_rows_are_all_alike(tmp_path, suffix, off, on):
    p = np.where(np.arange(3000) < 1500, on == 1, RING.p)
    arrays = columns(RING) | {"p": np.where(p, on, off)}
    file = EventFile(str(saved(tmp_path / f"a{suffix}", arrays)), ReadOptions((346, 260)))
    expected = Events(RING.t, RING.x, RING.y, p, 346, 260)
    assert file.read() == Events.join(file.chunks(size=700)) == expected
    assert as_clip(arrays, (346, 260)) == expected


@SUFFIXES
def test_a_third_polarity_is_dropped_but_a_stray_one_is_refused(tmp_path, suffix):
    p = np.arange(3000) % 3 - 1
    with pytest.warns(RecordingWarning, match="Dropped 1,000 events with polarity 0"):
        events = read(saved(tmp_path / f"a{suffix}", columns(RING) | {"p": p}))
    assert (events.t.tolist(), events.p.tolist()) == (RING.t[p != 0].tolist(), [0, 1] * 1000)
    for row in 5, 2500:
        (p := RING.p.copy())[row] = -1
        with pytest.raises(SpikingError, match="Polarity"):
            read(saved(tmp_path / f"b{suffix}", columns(RING) | {"p": p}))


def test_pixels_count_from_one_only_on_evidence(tmp_path):
    inner = Events([1, 2], [5, 9], [3, 4], [0, 1])
    assert read(saved(tmp_path / "a.mat", columns(inner))) == inner
    assert read(saved(tmp_path / "a.mat", {"TD": columns(inner, 1)})) == inner
    assert read(saved(tmp_path / "a.mat", {"TD": columns(RING)})) == RING
    assert read(saved(tmp_path / "a.mat", columns(RING, 1))) == RING
    assert read(saved(tmp_path / "a.csv", columns(RING, 1) | {"p": RING.p + 1})) == RING


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".mat"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_table_is_chosen_by_name_and_never_by_order(tmp_path, suffix, order):
    def holding(first, second):
        tables = [(first, columns(RING)), (second, columns(OTHER))]
        return saved(tmp_path / f"a{suffix}", dict(tables[::order]))

    assert read(holding("TD", "EM")) == read(holding("events", "noise")) == RING
    with pytest.raises(SpikingError, match=r"several recordings \(left, right\).*--stream"):
        read(path := holding("left", "right"))
    assert (read(path, stream="left"), read(path, stream="right")) == (RING, OTHER)
    with pytest.raises(SpikingError, match="Did you mean 'right'"):
        read(path, stream="rihgt")


def test_a_struct_in_a_matlab_73_file(tmp_path):
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.update({f"out/TD/{k}": v[None].astype(float) for k, v in columns(RING, 1).items()})
    path.write_bytes(b"MATLAB 7.3" + path.read_bytes()[10:])
    assert read(path) == RING


@SUFFIXES
def test_a_1d_sensor_opens_with_height_one(tmp_path, suffix):
    signed = Events(RING.t, RING.x, COCHLEA.y, RING.p)
    for arrays, expected in [
        ({"t": RING.t, "x": RING.x, "p": RING.p}, signed),
        ({"channel": RING.x, "timestamp": RING.t}, COCHLEA),
    ]:
        assert read(saved(tmp_path / f"a{suffix}", arrays)) == as_clip(arrays) == expected
    write(path := tmp_path / "written.h5", as_clip(arrays, (700, 1)))
    assert read(path).sensor == (700, 1, True)


@SUFFIXES
@pytest.mark.parametrize("name", ["vertical", "unit"])
def test_an_unrecognised_y_is_not_taken_for_a_1d_sensor(tmp_path, suffix, name):
    arrays = {"p": RING.p, "t": RING.t, name: RING.y, "x": RING.x}
    with pytest.raises(SpikingError, match=rf"{name}.*--columns"):
        read(path := saved(tmp_path / f"a{suffix}", arrays))
    with pytest.raises(SpikingError, match="1-D"):
        as_clip(arrays)
    assert read(path, columns="_," * (suffix == ".csv") + "p,t,y,x") == RING


def test_unnamed_columns_of_a_1d_sensor_need_their_order(tmp_path):
    np.save(tmp_path / "a.npy", matrix := np.stack([RING.x, RING.t], axis=1))
    np.savetxt(tmp_path / "a.txt", matrix, "%d")
    for name in "a.npy", "a.txt":
        with pytest.raises(SpikingError, match="--columns"):
            read(tmp_path / name)
        assert read(tmp_path / name, columns="x,t") == COCHLEA


def test_a_header_that_omits_a_column_is_not_a_1d_sensor(tmp_path):
    (path := tmp_path / "a.csv").write_text("t,x,p\n10,5,3,0\n20,6,2,1\n")
    assert read(path) == Events([10, 20], [5, 6], [3, 2], [0, 1])


def test_a_blank_heading_is_a_row_number_only_if_it_counts_up(tmp_path):
    for text in ",x,t,p\n9,5,10,0\n2,6,20,1\n", "t,x,,p\n10,5,2,0\n20,6,3,1\n":
        (path := tmp_path / "a.csv").write_text(text)
        with pytest.raises(SpikingError, match="--columns"):
            read(path)


def test_column_vectors_from_tonic_and_matlab():
    assert as_clip(as_array(RING)[:, None]) == RING
    assert as_clip({name: column[None] for name, column in columns(RING).items()}) == RING


def test_a_spoilt_first_row_is_not_taken_for_a_title(tmp_path):
    (path := tmp_path / "a.csv").write_text("about 7,9,1,100\n8,9,0,200\n3,4,1,300\n")
    with pytest.raises(SpikingError, match="Line 1 is not a whole event"):
        read(path)
