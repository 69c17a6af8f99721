from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from spiking.data import Dataset
from spiking.evaluate.survey import survey
from spiking.events import Events


def test_means_and_deviations_over_clips():
    clips = [Events(range(n), [x] * n, [0] * n, [1] * n, 9, 2) for n, x in [(2, 1), (4, 3), (9, 8)]]
    surveyed = survey(Dataset(clips, ["a", "a", "b"]))
    assert surveyed.overall.mean["events"] == 5
    assert surveyed.overall.deviation["events"] == pytest.approx((26 / 3) ** 0.5)
    assert surveyed.classes["a"].mean["x_mean"] == 2
    assert [len(one.samples) for one in surveyed.classes.values()] == [2, 1]


def test_a_sample_shows_late_events_in_their_place_and_colour():
    late = Events([700_000, 700_001], [2, 0], [0, 1], [1, 0], 3, 2, start_us=0, end_us=10**6)
    uri = survey(Dataset([late, Events([], [], [], [], 3, 2)], ["a", "b"])).classes["a"].samples[0]
    pixels = np.asarray(Image.open(BytesIO(b64decode(uri.split(",")[1]))).convert("RGB"))
    assert pixels.shape == (2, 3, 3)
    assert np.argwhere(pixels[..., 0] > 200).tolist() == [[0, 2]]
    assert np.argwhere(pixels[..., 2] > 200).tolist() == [[1, 0]]
