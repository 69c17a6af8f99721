import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from baselines.hats import TimeSurfaces
from spiking import Events
from tests.event_makers import InChunks, random_events, same_features


def literal(events, cell, radius, window_us, tau_us, downsample):
    x, y, side = events.x // downsample, events.y // downsample, cell * downsample
    grid = -(-events.height // side), -(-events.width // side)
    sums, counts = np.zeros((*grid, 2, 2 * radius + 1, 2 * radius + 1)), np.zeros(grid)
    planes = list(zip(y // cell, x // cell, events.p, strict=True))
    for i, plane in enumerate(planes):
        counts[plane[:2]] += 1
        for j in range(i):
            age, dy, dx = events.t[i] - events.t[j], y[j] - y[i], x[j] - x[i]
            if planes[j] == plane and age <= window_us and max(abs(dy), abs(dx)) <= radius:
                sums[plane][dy + radius, dx + radius] += np.exp(-age / tau_us)
    return sums / np.maximum(counts, 1)[..., None, None, None]


def test_surfaces_by_hand():
    events = Events([0, 1000, 1000, 1500], [2, 3, 3, 4], [1, 1, 0, 1], [1, 1, 0, 1], 8, 4)
    expected = np.zeros((1, 2, 2, 3, 3))
    expected[0, 0, 1, 1, 0] = np.exp(-1) / 3  # the OFF event and the next cell's see nothing
    assert np.allclose(TimeSurfaces(8, 4, 4, 1, tau_us=1000)(events)["surfaces"], expected)


@given(
    cell=st.integers(1, 6),
    radius=st.integers(0, 4),
    window_us=st.sampled_from([1, 20_000, 10**6]),
    tau_us=st.sampled_from([100, 5_000, 10**9]),
    downsample=st.integers(1, 2),
)
def test_surfaces_equal_the_literal_version_in_any_chunks(**settings):
    events, surfaces = random_events(0, 150), TimeSurfaces(11, 7, **settings)
    assert np.allclose(surfaces(events)["surfaces"], literal(events, **settings), atol=1e-6)
    assert same_features(surfaces(events), surfaces(InChunks(events)))


def test_surfaces_equal_tonics_on_one_polarity():
    peer = pytest.importorskip("tonic.functional").to_averaged_timesurface_numpy
    mixed = random_events(0, 300, 10, 5)
    t = mixed.t - mixed.start_us
    events = Events(t, mixed.x, mixed.y, 0 * mixed.p, 10, 5)
    records = np.rec.fromarrays([t, events.x, events.y, events.p], names="t,x,y,p")
    expected = peer(records, (10, 5, 1), 5, 5, 50_000, 30_000, "exp")[:, 0]
    expected[:, 2, 2] -= 1  # tonic counts the event itself
    found = TimeSurfaces(10, 5, 5, 2, 50_000, 30_000)(events)["surfaces"]
    assert np.allclose(found[0, :, 0], expected, atol=1e-5)
