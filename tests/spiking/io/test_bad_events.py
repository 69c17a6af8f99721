"""The odd bad event is dropped, counted and warned of once. Many are refused."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import event_files
from spiking import Events, Recording, read
from spiking.io import DamagedFile, EventFile, ReadOptions, RecordingWarning

RING = event_files.moving_ring(3000, 346, 260, 0.3)
START_US = 5_000_000


def stored(path, t, x=RING.x):
    count = len(t)
    events = Events.trusted(t, x[:count], RING.y[:count], RING.p[:count], RING.sensor, 0, 0)
    path.write_bytes(event_files.dat(events))
    return path


def read_once(path, size, message, *span):
    with pytest.warns(RecordingWarning, match=message) as warned:
        events = Events.join(EventFile(str(path), ReadOptions()).chunks(*span, size=size))
    assert len(warned) == 1
    return events


@given(
    first=st.integers(1, 2900),
    run=st.integers(1, 25),
    error_us=st.sampled_from([-999_000, -4_000_000, 200_000, 10**9]),
    start_us=st.sampled_from([START_US, 2**32 - 150_000]),
    size=st.sampled_from([7, 500, 10**6]),
)
def test_stale_and_wild_times_are_dropped(tmp_path_factory, first, run, error_us, start_us, size):
    times, rows = RING.t + start_us, slice(first, first + run)
    expected = np.delete(times, rows)
    times[rows] += error_us
    path = stored(tmp_path_factory.getbasetemp() / "stale.dat", times)
    events = read_once(path, size, f"Dropped {run} events? with an outlying timestamp")
    np.testing.assert_array_equal(events.t, expected)
    np.testing.assert_array_equal(events.x, np.delete(RING.x, rows))


@pytest.mark.parametrize("suffix", [".csv", ".h5", ".npz"])
@pytest.mark.parametrize("size", [100, 10**6])
def test_a_table_that_a_camera_filled_loses_only_its_stale_times(tmp_path, suffix, size):
    times, path, stale = RING.t + START_US, tmp_path / f"a{suffix}", [1499, 1500, 1501]
    expected = np.delete(times, stale)
    times[stale] -= 1_000_000
    columns = {"t": times, "x": RING.x, "y": RING.y, "p": RING.p}
    if suffix == ".csv":
        np.savetxt(path, np.column_stack(list(columns.values())), "%d", ",", header="t,x,y,p")
    elif suffix == ".npz":
        np.savez(path, **columns)
    else:
        with h5py.File(path, "w") as file:
            file.update(columns)
    np.testing.assert_array_equal(read_once(path, size, "Dropped 3 events").t, expected)
    later = read_once(path, size, "Dropped 3 events", expected[700])
    np.testing.assert_array_equal(later.t, expected[expected >= expected[700]])


def test_a_stale_time_just_after_a_pause_costs_no_good_event(tmp_path):
    times = RING.t + START_US + 1_000_000 * (np.arange(3000) >= 1000)
    expected = np.delete(times, 1001)
    times[1001] -= 999_000
    events = read_once(stored(tmp_path / "a.dat", times), 100, "Dropped 1 event ")
    np.testing.assert_array_equal(events.t, expected)


@pytest.mark.parametrize("size", [50, 10**6])
def test_a_clock_that_is_reset_and_catches_up_loses_nothing(tmp_path, size):
    times = np.concatenate([np.arange(300), np.arange(2700)]) * 100
    events = read_once(stored(tmp_path / "a.dat", times), size, r"a\.dat: Timestamps .* 1 clock")
    assert events.t.tolist() == [*range(0, 30_000, 100), *range(29_901, 299_901, 100)]


def test_random_times_are_damage_and_not_resets(tmp_path):
    times = RING.t + START_US
    times[1000:1020] = np.random.default_rng(0).integers(0, 2**31, 20)
    with pytest.raises(DamagedFile, match=r"Event 1,0\d\d has a time that fits neither"):
        read(stored(tmp_path / "a.dat", times))


def test_an_event_off_the_sensor_is_dropped_whole_by_range_and_from_clips(tmp_path):
    x = RING.x.copy()
    x[[100, 200]] = 400
    path = stored(tmp_path / "a.dat", RING.t, x)
    events = read_once(path, 500, "Dropped 2 events off the sensor")
    np.testing.assert_array_equal(events.x, np.delete(x, [100, 200]))
    assert read_once(path, 500, "Dropped 2", 0, 30_000) == events.between(0, 30_000)
    with pytest.warns(RecordingWarning):
        clips = Recording(path).clips(100_000)
        assert Events.join(clip.events() for clip in clips) == events


@pytest.mark.parametrize("span", [(), (0, 200_000)])
def test_many_bad_events_are_refused(tmp_path, span):
    x, times = RING.x.copy(), RING.t + START_US * (not span)
    x[1::20] = 400
    with pytest.raises(DamagedFile, match="150 of 3,000 events are off the sensor"):
        EventFile(str(stored(tmp_path / "a.dat", times, x)), ReadOptions()).read(*span)
    times = times + 999_000 * (np.arange(3000) % 20 == 1)
    with pytest.raises(DamagedFile, match="150 of 3,000 events have a time far"):
        EventFile(str(stored(tmp_path / "a.dat", times)), ReadOptions()).read(*span)


@pytest.mark.parametrize(
    ("kind", "word"),
    [
        ("evt2", b"\0\0\0\xd0"),
        ("evt21", b"\1\0\0\0\0\0\0\xd0"),
        ("evt3", b"\0\xd0"),
        ("dat", b"\0\0\0\0\0\0\0\x40"),
        ("aedat2", b"\0\x10\0\0\0\0\0\0"),
    ],
)
@pytest.mark.parametrize("size", [100, 10**6])
def test_vendor_words_are_dropped_unless_they_are_common(tmp_path, kind, word, size):
    events = event_files.moving_ring(3000, 128, 128, 0.3)
    content, path = getattr(event_files, kind)(events), tmp_path / "a.raw"
    cut = len(content) - 1000 * len(word)
    path.write_bytes(content[:cut] + word * 2 + content[cut:] + word)
    assert read_once(path, size, "Dropped 3 undefined words") == events
    path.write_bytes(content[:cut] + word * 70 + content[cut:])
    with pytest.raises(DamagedFile, match="records from byte"):
        list(EventFile(str(path), ReadOptions()).chunks(size=size))
