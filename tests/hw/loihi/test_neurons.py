"""Neurons other than LIF, and recurrent layers."""

import json
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pytest
import torch

from hw.common.calibration import calibrate
from hw.loihi import neurons as chip
from hw.loihi.chip import ChipLayer, ChipNetwork
from hw.loihi.deployment import deploy
from hw.loihi.fit import place
from hw.loihi.lava import run_lava
from hw.loihi.lowering import adapted, lower
from hw.loihi.measurement import divergence
from hw.loihi.quantisation import quantise
from hw.loihi.simulator import Simulator
from hw.loihi.split import Split
from hw.loihi.tuning import fine_tune
from spiking import SpikingError, interop, nn
from spiking.models.snn import SNN
from spiking.nn.network import Network
from spiking.nn.parts import Dense
from tests.hw.loihi.test_deployment import CLASSES, side_counter, sides

SHAPE, STEPS = (2, 6, 9), 8
Graded = partial(nn.GradedLIF, 0.0, levels=32767)
NEURONS = {
    "lif": partial(nn.CubaLIF, learn_decay=True),
    "alif": partial(nn.AdaptiveLIF, 0.7, 0.8, jump=0.5, surrogate="triangle", learn_decay=True),
    "resonate": partial(nn.ResonateAndFire, 0.9, 0.8, period=3.3),
    "graded": partial(Graded, 0.4),
    "sigma-delta": partial(nn.SigmaDelta, 0.2, bias=0.1),
}


@pytest.fixture(autouse=True)
def no_kernels():
    torch.manual_seed(0)
    with nn.plain_torch():
        yield


def network_of(*layers, shape=SHAPE):
    return Network.from_module(nn.Sequential(*layers), shape, 1000, STEPS)


def strong(layer, gain=3):
    layer.weight.data *= gain
    return layer


def linear(inputs, outputs, bias=False, gain=3):
    return strong(nn.Linear(inputs, outputs, bias), gain)


def convolution(inputs, outputs, **geometry):
    return strong(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False, **geometry))


def counts(windows=4):
    return np.random.default_rng(0).poisson(0.6, (windows, STEPS, *SHAPE))


def assert_close_to_float(network):
    quantised = quantise(network, calibrate(network, counts()))
    for layer in divergence(network, Simulator(quantised), counts()):
        assert layer.float_rate > 0.01
        assert layer.differing_alone < 0.05
    # The whole float module, and not only its layers one by one.
    expected = network.to_module()(torch.tensor(counts()).float())[0].detach().numpy()
    found = Simulator(quantised).run(counts())[-1].spikes
    found = found * lower(network)[-1].output_unit / chip.message_scale(quantised.layers[-1].model)
    assert np.abs(found - expected).sum() < 0.25 * (np.abs(found) + np.abs(expected)).sum()
    return quantised


def one_neuron(model, inputs, feedback=None):
    layer = ChipLayer("only", Dense(np.array([[2]])), (1,), model, feedback=feedback)
    network = ChipNetwork((layer,), (1,), len(inputs))
    return Simulator(network).run(np.reshape(inputs, (1, -1, 1)))[0]


@pytest.mark.parametrize(
    ("model", "inputs", "spikes"),
    [
        # 10 is a tie and 12 fires. Then -8 + 20 is under the risen threshold of 14, and 16 is over.
        (chip.AdaptiveLIF(0, 0, 4 * 64, 10), [5, 1, 10, 2], [0, 1, 0, 1]),
        # A quarter turn a step: 6, 0, -6, 0, and then 6 + 6.
        (chip.ResonateAndFire(0, 4096, 10), [3, 0, 0, 0, 3], [0, 0, 0, 0, 1]),
        # The totals are 4, 10, 14 and -6, so 10 and then -10 are sent, in quarters.
        (chip.SigmaDelta(2, 6), [2, 3, 2, -10], [0, 2, 0, -3]),
        (chip.GradedLIF(2), [1, 1, 7, -3, 2], [0, 0, 3, 0, 1]),
    ],
)
def test_hand_computed_spikes(model, inputs, spikes):
    assert one_neuron(model, inputs).spikes.ravel().tolist() == spikes


def test_feedback_arrives_a_step_later_with_its_size_and_is_counted():
    activity = one_neuron(chip.GradedLIF(2), [16, 0, 0, 0, 0], np.array([[2]]))
    assert activity.spikes.ravel().tolist() == [8, 4, 2, 1, 0]
    assert activity.operations == 1 + 4


@pytest.mark.parametrize("name", NEURONS)
def test_quantising_keeps_the_spikes_through_pooling_over_the_whole_picture(name):
    neurons = NEURONS[name]
    features = convolution(2, 8), neurons(), convolution(8, 8, stride=(2, 3)), neurons()
    readout = nn.AvgPool2d(3, divisor_override=1), nn.Flatten(), linear(8, 30, gain=1), neurons()
    assert_close_to_float(network_of(*features, *readout))


@pytest.mark.parametrize("name", ["lif", "alif", "resonate", "graded"])
def test_quantising_keeps_recurrent_spikes(name):
    loop = nn.Recurrent(NEURONS[name](), linear(20, 20, name in ("alif", "graded"), gain=0.7))
    assert_close_to_float(network_of(nn.Flatten(), linear(108, 20), loop))


def every_feature():
    return network_of(
        *(convolution(2, 3), NEURONS["sigma-delta"]()),
        *(convolution(3, 4, stride=2), NEURONS["resonate"](), nn.Flatten()),
        *(linear(60, 12, True), nn.Recurrent(NEURONS["graded"](), linear(12, 12, gain=1))),
        *(nn.Delay([0, 3]), linear(24, 12, True), nn.Recurrent(NEURONS["alif"](), linear(12, 12))),
    )


def test_the_simulator_is_lava_and_each_window_starts_from_rest(lava):
    network, windows = every_feature(), counts()
    quantised = quantise(network, calibrate(network, windows))
    assert quantised.reset_interval == STEPS + 1  # too few empty steps to hide a missed reset
    windows[1] *= 3000
    ours = Simulator(quantised).run(windows)
    for activity, theirs in zip(ours, run_lava(quantised, windows).spikes, strict=True):
        assert 0 < np.mean(theirs != 0) < 1
        np.testing.assert_array_equal(activity.spikes, theirs)
    assert ours[0].spikes.min() < -1 < 1 < ours[2].spikes.max()
    assert ours[0].overflows and ours[1].saturations


def test_tuning_starts_from_the_quantised_weights_and_trains_the_recurrent_ones():
    network = every_feature()
    start = quantise(network, calibrate(network, counts()))
    tuned = fine_tune(Split(network, None, []), start, np.uint8(counts()), np.arange(4), 4, 4)
    for before, after in zip(start.layers, tuned.layers, strict=True):
        assert after.model == before.model
        change = after.synapses.weight - before.synapses.weight
        assert 0 < change.std() < 0.2 * before.synapses.weight.std()
    assert (tuned.layers[-1].feedback != start.layers[-1].feedback).any()


class Rivals(SNN):
    """Each class's neuron adds up its own side, and inhibits the other."""

    def build_network(self):
        sums, rivals, votes = linear(144, 2), linear(2, 2), linear(2, 2)
        sums.weight.data = torch.tensor(side_counter().layers["sum"].weight)
        rivals.weight.data, votes.weight.data = torch.eye(2) - 0.5, 3.5 * torch.eye(2)
        return nn.Sequential(nn.Flatten(), sums, nn.Recurrent(nn.LIF(), rivals), votes, Graded())

    def training_context(self, batch):
        return nullcontext()


def test_a_recurrent_layer_is_plain_netx_and_the_script_counts_graded_votes(lava, tmp_path):
    model, training = Rivals(epochs=1, learning_rate=1e-9, steps=8, step_us=1000), sides(range(4))
    deploy(model.fit(training.recordings, training.labels), sides([8, 9]), out=tmp_path)

    summary = json.loads((tmp_path / "deploy.json").read_text())
    assert (summary["format_version"], summary["accuracy"]) == (2, {"float": 1, "quantized": 1})
    rows = [(row["neuron"], row["recurrent"], row["weights"]) for row in summary["layers"]]
    assert rows == [("LIF", True, 288 + 4), ("GradedLIF", False, 4)]
    assert "netx cannot hold the neurons of 3+4." in (tmp_path / "report.html").read_text()
    with h5py.File(tmp_path / "network.net") as file:
        assert file["layer/1/type"][()] == b"dense_rec"
        assert set(file["layer/1"]) == {"type", "shape", "weight", "weight_rec", "neuron"}
    assert np.load(tmp_path / "example.npz")["spikes"].max() == 3
    script = [lava, "-E", tmp_path / "run_network.py"]
    output = subprocess.run(script, capture_output=True, check=True, timeout=300).stdout
    assert b"Label: <left>" in output


def test_feed_forward_lif_keeps_version_1():
    summary = deploy(interop.as_model(side_counter(), CLASSES), sides([0])).summary
    assert (summary["format_version"], summary["layers"][0]["dv"]) == (1, 2048)


def test_recurrent_synapses_take_room_on_a_core():
    zeros = partial(np.zeros, dtype=int)
    layer = ChipLayer("loop", Dense(zeros((400, 100))), (400,), chip.LIF(0, 0, 1))
    loop = replace(layer, feedback=zeros((400, 400)))
    # A word holds 4 weights, so 12,000 of them serve 480 neurons with 100 inputs, or 96 with 500.
    assert [place(ChipNetwork((one,), (100,), 8))[0].cores for one in (layer, loop)] == [1, 5]


def test_a_loop_may_list_its_feedback_after_its_neurons():
    usual = network_of(linear(4, 4), nn.Recurrent(nn.LIF(), linear(4, 4)), nn.LIF(), shape=(4,))
    order = "0", "1_neurons", "1_feedback", "2"
    layers = {name: usual.layers[name] for name in order}
    first, second = (
        quantise(one).layers[0].feedback
        for one in (usual, replace(usual, layers=layers, sources=usual.inputs()))
    )
    assert first.any()
    np.testing.assert_array_equal(first, second)


class AdaptiveLIF(nn.AdaptiveLIF):
    def step(self, x, voltage, rise):
        spike, voltage, rise = super().step(x, voltage, rise)
        return spike, voltage * (1 - spike), rise


class Doubled(nn.SigmaDelta):
    def step(self, x, total, sent):
        return super().step(2 * x, total, sent)


@pytest.mark.parametrize(
    ("layers", "message", "can_adapt"),
    [
        ([AdaptiveLIF()], r"no process with the step of the layer '0\+1', a AdaptiveLIF", False),
        ([Doubled()], "no process", False),
        ([nn.Izhikevich()], "no process", False),
        ([nn.GradedLIF(0.0)], r"'0\+1'. Train it with nn.GradedLIF\(decay=0, levels=32767\)", True),
        ([nn.GradedLIF(levels=10**6)], "no memory", True),
        ([nn.ResonateAndFire(period=[4, 8])], "one period", True),
        ([nn.AdaptiveLIF(rise_decay=[0.5, 0.9])], "one decay", True),
        ([nn.AdaptiveLIF(threshold=[1, 2])], "one jump and one threshold", False),
        ([nn.SigmaDelta([1, 2])], "at most one for the layer", False),
        ([nn.LIF(), nn.Linear(2, 2), nn.ResonateAndFire()], "'2\\+3' have a bias", False),
        ([nn.Recurrent(nn.SigmaDelta(), linear(2, 2))], "feeds sigma-delta spikes back", False),
        ([nn.Recurrent(nn.LIF(), torch.nn.Identity())], "'1_neurons' is part of", False),
        ([nn.Residual(nn.LIF()), nn.LIF()], "'1' is part of a residual branch", False),
    ],
)
def test_what_lava_cannot_express_is_refused_by_layer(layers, message, can_adapt):
    network = network_of(linear(2, 2), *layers, shape=(2,))
    with pytest.raises(SpikingError, match=message) as refusal:
        quantise(network)
    assert ("--adapt" in str(refusal.value)) == can_adapt
    if can_adapt:
        changed, changes = adapted(network)
        assert len(changes) == len(quantise(changed).layers) == 1


def test_only_binary_spikes_are_max_pooled_and_adapting_keeps_a_loop():
    def pooled(neurons):
        loop = nn.Recurrent(nn.LIF(reset="subtract"), linear(5, 5))
        return network_of(neurons, nn.MaxPool2d(3), nn.Flatten(), linear(12, 5), loop)

    with pytest.raises(SpikingError, match="only binary spikes"):
        quantise(pooled(Graded()))
    layers = assert_close_to_float(adapted(pooled(nn.AdaptiveLIF()))[0]).layers
    assert [layer.recurrent_weights for layer in layers] == [0, 0, 25]
