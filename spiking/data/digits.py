"""The built-in `digits` set, which needs no download."""

import numpy as np

from spiking.data.datasets import Dataset
from spiking.data.simulated import simulated
from spiking.simulate import DVS, Rig

# White on black has far more contrast than a photograph, so the camera is set less sensitive.
_RIG = Rig((32, 32), loops=1, dvs=DVS(0.4, 0.4, response_us=8000, dark=0.1))
_WHITE = 16


def digits() -> Dataset:
    """scikit-learn's 1,797 handwritten digits, recorded by a simulated 32x32 DVS for 200 ms.

    The digits are by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
    """
    from sklearn.datasets import load_digits

    source = load_digits()
    framed = np.pad(source.images / _WHITE, ((0, 0), (1, 1), (1, 1)))
    return simulated(framed, source.target, rig=_RIG, name="digits")
