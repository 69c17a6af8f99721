from dataclasses import replace

import numpy as np
import pytest
import torch

import spiking
from hw.loihi.conversion import convert
from hw.loihi.readout import with_spiking_readout
from spiking.nn.network import Network
from spiking.nn.parts import Dense, Population
from tests.moving_bars import bars


def readout(decay):
    layers = {
        "sum": Dense(np.float32([[1, -1]]), np.float32([2])),
        "out": Population(np.float32([decay])),
    }
    return Network(layers, (2,), 1000, 4)


def test_the_number_of_neurons_that_fire_is_the_output_rounded():
    # With this peak the levels are -23, -20, ..., 46. The outputs are 2, -28, 30 and 52.
    network, _ = with_spiking_readout(replace(readout(0), readout_peak=46))
    x = torch.tensor([[[0.0, 0], [0, 30], [28, 0], [50, 0]]])
    assert network.to_module()(x)[0].sum(2).tolist() == [[9, 0, 18, 24]]


def test_a_readout_with_a_memory_is_left_alone():
    leaky = replace(readout(0.5), readout_peak=46)
    assert with_spiking_readout(leaky) == (leaky, [])


@pytest.mark.parametrize("name", ["snn-deep", "snn-graded"])
def test_the_deep_presets_deploy_with_no_adapting(name):
    model = spiking.model(name, channels=(8, 8), strides=(2, 1), epochs=30).fit(*bars(16))
    clips, labels = bars(10, seed=1)
    on_chip = convert(model)
    assert on_chip.predict([*clips, clips[0].between(-10, 0)]).tolist() == [*labels, ""]
    assert on_chip.network.resets_itself == (name == "snn-deep")
