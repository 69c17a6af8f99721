from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.event_files import moving_ring
from spiking import Events, SpikingError, encode
from spiking.encoders import ENCODERS, Encoder, frames, lif_spikes, sliding
from spiking.io import as_array

RING = moving_ring(4000, 7, 5, 0.4)


def one_pixel(times, **span):
    count = len(times)
    return Events(times, [2] * count, [0] * count, [1] * count, 3, 2, **span)


@dataclass
class Chunked:
    whole: Events
    cuts: list[int]

    def events(self):
        return self.whole

    def chunks(self):
        edges = [self.whole.start_us, *sorted(self.cuts), self.whole.end_us]
        return (self.whole.between(*span) for span in pairwise(edges))


def by_definition(events, name, starts, window_us, downsample):
    """The paper's formulas, one event at a time."""
    shape = len(starts), 2, -(-events.height // downsample), -(-events.width // downsample)
    counts, latest, neurons = np.zeros(shape, int), np.zeros(shape, int)[:, :1], {}
    for t, x, y, p in zip(events.t, events.x, events.y, events.p, strict=True):
        if name == "lif":  # the potential is in units of the leak per microsecond
            potential, before = neurons.get((x, y), (0, t))
            potential = max(potential - (t - before), 0) + 50_000
            neurons[x, y] = 0 if potential > 60_000 else potential, t
            if potential <= 60_000:
                continue
        for k in np.flatnonzero((starts <= t) & (t < starts + window_us)):
            counts[k, p, y // downsample, x // downsample] += 1
            latest[k, 0, y // downsample, x // downsample] = 255 * (t - starts[k]) // window_us
    levels = np.rint(255 * (2 / (1 + np.exp(-counts.sum(axis=1, keepdims=True))) - 1))
    return {"count": counts, "sae": latest}.get(name, levels)


@pytest.mark.parametrize("name", ["count", "frq", "sae", "lif"])
@pytest.mark.parametrize(("stride_us", "downsample"), [(5100, 1), (2000, 3), (30_000, 2)])
def test_frames_follow_the_definitions(name, stride_us, downsample):
    got = encode(RING, name, window_us=5100, stride_us=stride_us, downsample=downsample)
    starts = RING.start_us + stride_us * np.arange(len(got))
    np.testing.assert_array_equal(got, by_definition(RING, name, starts, 5100, downsample))
    assert starts[-1] < RING.end_us <= starts[-1] + max(5100, stride_us)


def test_hand_computed_levels():
    levels = [encode(one_pixel([0] * n), "frq")[0, 0, 0, 2] for n in (1, 2, 3, 7, 300)]
    assert levels == [118, 194, 231, 255, 255]
    assert encode(one_pixel([0, 25_000]), "sae")[0, 0].tolist() == [[0, 0, 127], [0, 0, 0]]
    spikes = [len(lif_spikes(one_pixel([0, gap]))[0]) for gap in (39_000, 39_999, 40_000, 41_000)]
    assert spikes == [1, 1, 0, 0]
    assert encode(one_pixel([0, 45_000, 55_000]), "lif")[:, 0, 0, 2].tolist() == [0, 118]
    voxels = encode(Events([0, 25, 100], [0] * 3, [0] * 3, [1, 0, 1]), "voxel", bins=3)
    assert voxels.ravel().tolist() == [0.5, -0.5, 1]


@pytest.mark.parametrize(
    ("events", "settings", "sums"),
    [
        (one_pixel([100, 900], start_us=0, end_us=1000), {"window_us": 200}, [1, 0, 0, 0, 1]),
        (one_pixel([0, 5, 10]), {"bins": 2}, [2, 1]),
        (one_pixel([7]), {"bins": 1}, [1]),
        (one_pixel([7]), {"bins": 3}, [1, 0, 0]),
        (one_pixel([0, 10, 20]), {"window_us": 10}, [1, 1, 1]),
        (one_pixel([3] * 40_000), {}, [40_000]),
        (one_pixel([0, 15, 15, 35, 39]), {"window_us": 10, "frames": 2}, [2, 2]),
        (one_pixel([0, 10, 10]), {"window_us": 10, "frames": 4}, [1, 1, 2, 2]),
    ],
)
def test_windows_keep_every_event_in_its_place(events, settings, sums):
    counts = encode(events, "count", **settings)
    assert counts[:, 1, 0, 2].tolist() == counts.sum(axis=(1, 2, 3)).tolist() == sums


@pytest.mark.parametrize("name", ENCODERS)
def test_no_events_give_zeros_of_the_usual_kind(name):
    empty, usual = encode(one_pixel([]), name, bins=3), encode(one_pixel([1]), name, bins=3)
    assert (empty.shape, empty.dtype, empty.any()) == (usual.shape, usual.dtype, False)


CUTS = st.lists(st.integers(RING.start_us, RING.end_us), max_size=6)


@given(st.sampled_from(list(ENCODERS)), CUTS, st.data())
def test_chunks_give_the_same_frames(name, cuts, data):
    choices = [{"window_us": 7000}, {"bins": 9}]
    choices += [{"window_us": 9000, "frames": 5}, {"stride_us": 2000}] * (name != "voxel")
    settings = data.draw(st.sampled_from(choices))
    np.testing.assert_array_equal(
        encode(Chunked(RING, cuts), name, **settings), encode(RING, name, **settings)
    )


@pytest.mark.parametrize("reserved", [2**12, 2**20])
def test_large_outputs_grow_and_are_shared_over_threads_unchanged(monkeypatch, reserved):
    expected = encode(RING, "count", window_us=1000)
    for name, value in {
        "_SMALL_BYTES": 0,
        "_RESERVED_BYTES": reserved,
        "_THREADED_EVENTS": 0,
    }.items():
        monkeypatch.setattr(frames, name, value)
    clip = Chunked(RING, list(range(5000, 390_000, 9000)))
    np.testing.assert_array_equal(encode(clip, "count", window_us=1000), expected)


@given(CUTS, st.sampled_from([2000, 50_000, 70_000]))
def test_sliding_windows_match_sliding_frames(cuts, stride_us):
    counts = [len(window) for window in sliding(Chunked(RING, cuts), 50_000, stride_us)]
    assert counts == encode(RING, "count", stride_us=stride_us).sum(axis=(1, 2, 3)).tolist()


def test_sliding_windows_are_views():
    assert all(np.shares_memory(window.x, RING.x) for window in sliding(RING, 50_000, 2000))


@pytest.mark.parametrize("downsample", [3, 7, 1000])
def test_pooling_is_exact_on_the_largest_sensor(downsample):
    x = np.arange(8192)
    counts = encode(Events(x, x, 0 * x, 0 * x), "count", downsample=downsample)
    np.testing.assert_array_equal(counts[0, 0, 0], np.bincount(x // downsample))


def test_counts_equal_tonics_and_an_encoder_joins_its_pipeline():
    transforms = pytest.importorskip("tonic.transforms")
    theirs = transforms.ToFrame((7, 5, 2), time_window=50_000)(as_array(RING))
    np.testing.assert_array_equal(encode(RING, "count")[: len(theirs)], theirs)
    flip = transforms.RandomFlipLR((7, 5, 2), p=1)
    pipeline = transforms.Compose([flip, Encoder("frq", size=(7, 5, 2), window_us=2000)])
    np.testing.assert_array_equal(
        pipeline(as_array(RING)), encode(RING, "frq", window_us=2000)[..., ::-1]
    )


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("counts", {}, "Did you mean 'count'"),
        ("frq", {"window_us": 0.05}, "whole number"),
        ("frq", {"bins": 0}, "whole number"),
        ("frq", {"bins": 2, "window_us": 5}, "leave out"),
        ("lif", {"leak_per_ms": -1}, "0 or more"),
        ("frq", {"bins": 10**10}, "limit"),
    ],
)
def test_bad_settings_are_refused(name, settings, message):
    with pytest.raises(SpikingError, match=message):
        encode(RING, name, **settings)


def test_a_time_that_means_billions_of_frames_is_refused():
    wild = one_pixel([0, 1, 2, 2**50])
    for clip in wild, Chunked(wild, [1, 2]):
        with pytest.raises(SpikingError, match="limit"):
            encode(clip, "count")
