"""Files that were cut from one recording stay together, and independent recordings do not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking import Dataset, Events, SpikingError, dataset, read, write
from spiking.data import check
from spiking.data.splits import make_folds


def noise(seed, start_us=0, duration_us=1_000_000, count=3000):
    random = np.random.default_rng(seed)
    t = start_us + np.sort(random.integers(duration_us, size=count))
    return Events(t, *random.integers([[32], [32], [2]], size=(3, count)), 32, 32)


def cuts(events, start_us, stride_us, count=4):
    return [events.between(t, t + 200_000) for t in start_us + stride_us * np.arange(count)]


def assert_same_groups(groups, truth):
    assert len(set(groups)) == len(set(truth)) == len(set(zip(groups, truth, strict=True)))


@pytest.mark.parametrize("stride_us", [20_000, 199_000, 200_000])
@pytest.mark.parametrize("clock_us", [0, 7_000_000])
@pytest.mark.parametrize("name", ["take{take}_{cut}.csv", "part{cut}_of_take{take}.h5"])
def test_cuts_are_grouped_by_recording(tmp_path, stride_us, clock_us, name):
    """With no offset between the clocks, every take is cut at the same times."""
    take_of = {}
    for take in range(6):
        for cut, events in enumerate(
            cuts(noise(take, take * clock_us), take * clock_us, stride_us)
        ):
            write(path := tmp_path / "ab"[take % 2] / name.format(take=take, cut=cut), events)
            take_of[str(path)] = take
    data = dataset(tmp_path)
    takes = np.array([take_of[recording.name] for recording in data.recordings])
    assert_same_groups(data.groups, takes)
    split = make_folds(data, folds=3)
    assert not any(set(takes[fold.train]) & set(takes[fold.test]) for fold in split.folds)
    assert "24 clips overlap or abut" in split.description


@given(st.integers(0, 1000), st.integers(100, 400), st.integers(20, 400))
def test_arrays_cut_by_event_count_are_grouped(seed, length, stride):
    def by_count(events):
        t = events.t // 1000 * 1000  # so that a cut falls between events of one time
        parts = (slice(k * min(stride, length), k * min(stride, length) + length) for k in range(5))
        return [Events(t[part], events.x[part], events.y[part], events.p[part]) for part in parts]

    clips = by_count(noise(seed, 10**7)) + by_count(noise(seed + 1, 10**8))
    assert_same_groups(Dataset(clips, ["a"] * 10).groups, [0] * 5 + [1] * 5)


@pytest.mark.parametrize("latest_start_us", [1, 50_000, 10**8])
def test_independent_recordings_stay_apart(latest_start_us):
    starts = np.random.default_rng(0).integers(latest_start_us, size=400)
    clips = [noise(seed, start, 300_000, 300) for seed, start in enumerate(starts)]
    assert len(set(Dataset(clips, [0, 1] * 200).groups)) == 400


def test_a_given_split_through_one_recording_is_refused(tmp_path):
    for label in range(2):
        for cut, events in enumerate(cuts(noise(label, label * 10**7), label * 10**7, 200_000)):
            write(tmp_path / ("test" if cut == 3 else "train") / f"{label}/{cut}.h5", events)
    with pytest.raises(SpikingError, match=r"cut into 4 parts.* leak"):
        make_folds(dataset(tmp_path))
    with pytest.raises(SpikingError, match=r"cut into 4 parts.* leak"):
        make_folds(dataset(tmp_path / "train"), test=dataset(tmp_path / "test"))
    assert len(check(tmp_path).leaks) == 2


def test_real_recordings(real_data, tmp_path):
    assert len(set(dataset(real_data / "nmnist").groups)) == 900
    truth = []
    for source in sorted(real_data.glob("dvs128_objects/*/[bm]*.aedat")):
        events = read(source)
        for cut, part in enumerate(cuts(events, events.start_us + 2_000_000, 200_000, 10)):
            write(tmp_path / source.stem / f"{source.parent.name}_{cut}.aedat4", part)
            truth.append((source.stem, source.parent.name))
    assert_same_groups(dataset(tmp_path).groups, sorted(truth))
