import numpy as np

from spiking.models.sfnn import Patterns
from spiking.models.sfnn.moving import moved


def test_spikes_stay_in_their_map_and_those_that_leave_it_are_dropped():
    middle, corner = (3 * 10 + 5) * 20 + 10, 7 * 10 * 20
    patterns = Patterns.of([([middle, corner], [0.1, 0.2])] * 300)
    result = moved(patterns, (10, 20), 0.1, 0, np.random.default_rng(0))
    maps, rows, columns = np.unravel_index(result.addresses, (16, 10, 20))
    firsts = result.offsets[:-1]
    assert set(maps[firsts]) == {3}
    assert (set(rows[firsts]), set(columns[firsts])) == ({4, 5, 6}, {8, 9, 10, 11, 12})
    assert set(np.diff(result.offsets)) == {1, 2}
    assert rows[maps == 7].max() == 1
