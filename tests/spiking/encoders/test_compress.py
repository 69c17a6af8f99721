import numpy as np
import pytest

import spiking
from spiking.encoders.counts import CountEncoder
from spiking.transforms.preprocessing import Preprocessing
from tests.moving_bars import bars


def test_counts_become_three_times_their_root_after_the_ceiling():
    x = np.repeat(np.arange(5), [0, 1, 2, 9, 50])
    events = spiking.Events(np.arange(len(x)), x, 0 * x, 0 * x, 5, 1)
    encoder = CountEncoder(Preprocessing(events.sensor), 100, 1, ceiling=25, compress=True)
    assert encoder(events)[0, 0, 0, 0].tolist() == [0, 3, 4, 9, 15]


@pytest.mark.parametrize("name", ["snn-deep", "snn-graded", "cnn-deep"])
def test_a_stream_compresses_as_a_clip_does(name):
    clips, labels = bars(8)
    model = spiking.model(name, channels=(4, 4), strides=(2, 1), epochs=3).fit(clips, labels)
    last = model.stream().push(clips[0])[-1]
    assert last.confidence == pytest.approx(model.predict_proba(clips[:1]).max(), abs=1e-4)
