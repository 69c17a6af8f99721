import math

import numpy as np
import pytest

from hw.loihi.chip import ChipLayer, ChipNetwork, output_shape
from hw.loihi.fit import place
from hw.loihi.neurons import LIF
from spiking.errors import SpikingError
from spiking.nn.parts import Convolution, Dense


def network(input_shape, *sizes):
    """A size is a dense layer's neurons, or a 3x3 convolution's channels, stride and padding."""
    layers, source = [], input_shape
    for index, size in enumerate(sizes):
        if isinstance(size, int):
            synapses = Dense(np.zeros((size, math.prod(source)), np.int8))
        else:
            synapses = Convolution(np.zeros((size[0], source[0], 3, 3), np.int8), None, *size[1:])
        source = output_shape(synapses, source)
        layers.append(ChipLayer(f"layer{index}", synapses, source, LIF(0, 0, 1)))
    return ChipNetwork(tuple(layers), input_shape, 8)


def cores(*arguments, chips=1):
    return [placement.cores for placement in place(network(*arguments), chips)]


def test_the_dense_network_of_lava_dls_mnist_tutorial():
    assert cores((784,), 128, 64, 10) == [3, 1, 1]


def test_pilotnet_is_near_the_compilers_report():
    convolutions = [(24, (2, 2)), (36, (2, 2)), (48, (2, 2)), (64, (2, 1), (1, 0)), (64,)]
    found = cores((3, 66, 200), *convolutions, 100, 50, 10, 1)
    assert found[:5] == [25, 13, 3, 3, 2]
    assert sum(found) == pytest.approx(74 - 13, rel=0.1)  # 13 were for its input neurons


def test_large_kernels_and_tall_maps_are_split():
    for placement in place(network((512, 200, 3), (512, (1, 1), (1, 1))), chips=9):
        assert placement.neurons_per_core <= 4096
        assert placement.words_per_core <= 12_000
        assert placement.cores * placement.neurons_per_core >= 512 * 200 * 3


def test_too_large_a_network_is_refused_with_its_largest_layer():
    large = (2, 130, 130), (4,), (32,)
    with pytest.raises(SpikingError, match=r"'layer1' takes the most, 126.*--chips 2"):
        cores(*large)
    assert sum(cores(*large, chips=2)) > 120


def test_a_dense_layer_with_too_many_inputs_is_refused_on_any_number_of_chips():
    with pytest.raises(SpikingError, match="'layer0' has 32,768 inputs"):
        cores((2, 128, 128), 10, chips=99)
