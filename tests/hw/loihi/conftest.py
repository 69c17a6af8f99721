import os

import numpy as np
import pytest

from hw.loihi.chip import ChipLayer, ChipNetwork, output_shape
from hw.loihi.environment import NoPython, lava_python
from hw.loihi.neurons import LIF
from spiking.nn.parts import Convolution, Dense


@pytest.fixture(scope="session")
def lava():
    """The interpreter that has Lava. CI must have one."""
    try:
        return lava_python()
    except NoPython as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def random_chip():
    """From a seed: a network and its windows. `loud` input overflows the first layer."""

    def make(seed, *, convolutions=2, loud=False):
        random = np.random.default_rng(seed)
        steps, input_shape = int(random.integers(5, 12)), (2, 13, 18)
        layers, source = [], input_shape

        def even(*shape):
            return 2 * random.integers(-120, 128, shape)

        def add(kind, weight, **geometry):
            synapses = kind(weight, random.integers(-40, 60, len(weight)), **geometry)
            du, dv = map(int, random.integers(0, 4096, 2))
            if loud and not layers:
                du, dv = du // 16, dv // 16
            shape = output_shape(synapses, source)
            vth = int(random.integers(100, 500))
            layers.append(ChipLayer(f"layer{len(layers)}", synapses, shape, LIF(du, dv, vth)))
            return shape

        geometries = [
            {"stride": (1, 2), "padding": (2, 1)},
            {"stride": (3, 2), "padding": (0, 1), "dilation": (2, 1), "groups": 2},
        ]
        for geometry, shape in zip(geometries[:convolutions], [(4, 2, 3, 4), (6, 2, 2, 3)]):  # noqa: B905
            source = add(Convolution, even(*shape), **geometry)
        source = add(Dense, even(19, int(np.prod(source))))
        # lava-dl rescales a layer whose weights are small, and stores one sign in another way.
        add(Dense, even(6, 19) if convolutions else 2 * random.integers(0, 5, (6, 19)))
        windows = random.poisson(0.4, (3, steps, *input_shape))
        if loud:
            windows *= random.choice([1, 100, 4000], windows.shape[:2])[..., None, None, None]
        return ChipNetwork(tuple(layers), input_shape, steps), windows

    return make
