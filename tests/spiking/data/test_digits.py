import numpy as np

import spiking


def test_the_digits_can_be_told_apart():
    data = spiking.dataset("digits")
    assert (len(data), len(data.classes), data.simulated) == (1797, 10, True)
    assert data.recordings[7].events() == data.recordings[7].events()
    model = spiking.model("boe-svm", penalty=1).fit(data.recordings[:200], data.labels[:200])
    assert np.mean(model.predict(data.recordings[200:300]) == data.labels[200:300]) > 0.7
