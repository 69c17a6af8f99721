import json
import subprocess
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

import spiking
from hw.common.calibration import calibrate
from hw.loihi.chip import ChipLayer, ChipNetwork
from hw.loihi.deployment import deploy
from hw.loihi.fit import place
from hw.loihi.lava import run_lava
from hw.loihi.measurement import divergence
from hw.loihi.netx import write_netx
from hw.loihi.neurons import LIF
from hw.loihi.quantisation import quantise
from hw.loihi.simulator import Simulator
from hw.loihi.split import Split
from hw.loihi.tuning import fine_tune
from spiking import SpikingError, interop, nn
from spiking.nn.network import Network
from spiking.nn.parts import Delay, Dense, Flatten, Population
from tests.delayed_networks import FORMS, delayed_network
from tests.hw.loihi.test_lava import assert_agree


def relays(*delays, steps=8, weights=None):
    """A chain of single neurons with no memory, each of which fires on any of its taps."""
    layers = []
    for index, taps in enumerate(delays):
        weight = np.array([(weights or {}).get(index, [2] * len(taps))])
        layers.append(
            ChipLayer(f"layer{index}", Dense(weight), (1,), LIF(4095, 4095, 1), Delay(taps))
        )
    return ChipNetwork(tuple(layers), (1,), steps)


def pulses(*steps):
    """A window of 8 steps for each of `steps`, with one event at that step."""
    return np.eye(8, dtype=int)[list(steps), :, None]


def spike_steps(spikes):
    return [np.flatnonzero(window).tolist() for window in spikes]


def test_delays_add_up_along_the_chain_and_end_with_the_window():
    first, last = Simulator(relays((0, 1), (0, 5))).run(pulses(1, 7, 0))
    assert spike_steps(first.spikes) == [[1, 2], [7], [0, 1]]
    assert spike_steps(last.spikes) == [[1, 2, 6, 7], [7], [0, 1, 5, 6]]
    # The host drops a copy that is too late, but on the chip each spike reaches both its taps.
    assert (first.operations, last.operations) == (5, 10)


@pytest.mark.parametrize(
    ("delays", "interval"), [([(0, 99), (0,)], 8), ([(0,), (5,), (0, 3)], 16), ([(0,), (9,)], 32)]
)
def test_the_reset_waits_for_the_chips_delays_but_not_the_hosts(delays, interval):
    assert relays(*delays).reset_interval == interval


def test_in_lava_the_latest_spike_of_a_window_does_not_reach_the_next(lava):
    network = relays((0, 99), (62,), (3, 0, 58), weights={2: [0, 2, 2]})
    assert network.reset_interval == 8 + 62 + 58
    spikes = run_lava(network, pulses(7, 0)).spikes
    assert list(map(spike_steps, spikes)) == [[[7], [0]], [[], []], [[], []]]


@pytest.mark.parametrize("form", FORMS)
def test_the_simulator_is_lava(lava, form):
    network, x = delayed_network(form)
    assert_agree(quantise(network), x.numpy())


def test_the_simulator_is_lava_with_one_tap_unsorted_taps_and_a_last_bias(lava):
    random = np.random.default_rng(0)

    def layer(taps, du=4095, bias=0):
        weight = 2 * random.integers(-100, 128, (7, 7 * len(taps)))
        return ChipLayer(
            "any", Dense(weight, np.full(7, bias)), (7,), LIF(du, 1024, 200), Delay(taps)
        )

    layers = layer((2, 0), bias=50), layer((3,)), layer((4, 0, 4, 1), du=2000, bias=60)
    assert_agree(ChipNetwork(layers, (7,), 9), random.poisson(0.5, (4, 9, 7)))


@pytest.mark.parametrize("form", FORMS)
def test_quantising_keeps_each_layers_spikes_and_tuning_its_delays(form):
    network, x = delayed_network(form)
    chip = quantise(network, calibrate(network, x.numpy()))
    tuned = fine_tune(Split(network, None, []), chip, x.byte().numpy(), np.arange(3), 3, epochs=1)
    assert [layer.delay for layer in tuned.layers] == [layer.delay for layer in chip.layers]
    for layer in divergence(network, Simulator(chip), x.numpy()):
        assert layer.float_rate > 0.01
        assert layer.differing_alone < 0.1


def test_a_delay_may_come_before_pooling_and_flattening():
    layers = (
        nn.LIF(0.0, 0.5),
        nn.Delay([0, 2]),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(8, 3, False),
    )
    module = nn.Sequential(*layers, nn.LIF(0.0, 0.3))
    torch.manual_seed(0)
    module[4].weight.data = torch.randint(-1, 2, (3, 8)).float()
    x = torch.randint(0, 2, (2, 9, 2, 3, 4))
    spikes = Simulator(quantise(Network.from_module(module, (2, 3, 4), 1, 9))).run(x)[-1].spikes
    assert 0 < spikes.mean() < 1
    np.testing.assert_array_equal(spikes, module(x)[0].detach())


def test_one_tap_is_plain_netx_and_several_are_a_group(tmp_path):
    write_netx(relays((0, 1), (5,), (0, 2, 4), weights={2: [6, 0, 8]}), tmp_path / "network.net")
    with h5py.File(tmp_path / "network.net") as file:
        assert file.attrs["input_delays"].tolist() == [0, 1]
        assert "delay" not in file["layer/1"]
        assert file["layer/2/delay"][()] == 5
        # Without weights of its own, it cannot be loaded by mistake with one tap only.
        assert set(file["layer/3"]) == {"type", "taps"}
        assert [tap["weight"][0, 0] for tap in file["layer/3/taps"].values()] == [6, 8]


def biased():
    layer = nn.Linear(2, 2)
    layer.bias.data.fill_(0.6)
    return layer


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.LIF(), nn.Delay([63])], r"63 steps.*longest is 62.*memory=0"),
        ([nn.CubaLIF(), nn.LIF(), nn.Delay([1])], r"'0' can fire between windows.*memory=0"),
        ([biased(), nn.LIF(), nn.Delay([1])], r"'0\+1' can fire between windows"),
        ([nn.Linear(2, 2), nn.Delay([1])], "'1' follows synapses"),
        ([nn.Delay([1]), nn.Delay([1])], "'1' follows synapses or another delay"),
    ],
)
def test_what_lava_cannot_express_is_refused(layers, message):
    with pytest.raises(SpikingError, match=message):
        quantise(Network.from_module(nn.Sequential(*layers, nn.LIF()), (2,), 1, 8))


def test_delayed_spikes_into_a_convolution_are_refused():
    module = nn.Sequential(nn.LIF(), nn.Delay([0, 1]), nn.Conv2d(4, 2, 1), nn.LIF())
    with pytest.raises(SpikingError, match=r"only before a dense layer.*memory=0"):
        quantise(Network.from_module(module, (2, 3, 3), 1, 8))


def test_every_tap_takes_room_on_a_core():
    layer = replace(relays((0,)).layers[0], synapses=Dense(np.zeros((1, 15_000), int)))
    with pytest.raises(SpikingError, match=r"15,000 inputs.*memory=0"):
        place(ChipNetwork((replace(layer, delay=Delay((0, 1, 2))),), (5000,), 8))


def test_a_saved_model_that_tells_direction_is_deployed_and_its_script_runs(lava, tmp_path):
    # An output fires when one pixel's neuron fired 3 steps before the other's.
    neurons = Population(np.float32([0]), threshold=np.float32([1.5]))
    layers = {
        "flatten": Flatten(),
        "early": Delay((0, 1)),
        "pixels": Dense(np.float32([[0, 0, 0, 0, 0, 0, 2, 0], [0, 0, 0, 0, 0, 0, 0, 2]])),
        "hidden": neurons,
        "late": Delay((0, 3)),
        "order": Dense(np.float32([[1, 0, 0, 1], [0, 1, 1, 0]])),
        "output": neurons,
    }
    labels = ["left", "right"]
    clips = [spiking.Events([0, 3000], x, [0, 0], [1, 1], 2, 1) for x in ([1, 0], [0, 1])]
    interop.as_model(Network(layers, (2, 1, 2), 1000, 8), labels).save(tmp_path / "m.safetensors")
    deploy(spiking.load(tmp_path / "m.safetensors"), spiking.Dataset(clips, labels), out=tmp_path)

    summary = json.loads((tmp_path / "deploy.json").read_text())
    assert summary["accuracy"] == {"float": 1, "quantized": 1}
    assert [layer["delays"] for layer in summary["layers"]] == [[0, 1], [0, 3]]
    assert summary["host_stages"][1].endswith("delays of 0, 1 steps")
    assert "0, 3 steps in late+order+output" in (tmp_path / "report.html").read_text()
    script = [lava, "-E", tmp_path / "run_network.py"]
    assert (
        b"Label: left"
        in subprocess.run(script, capture_output=True, check=True, timeout=300).stdout
    )
