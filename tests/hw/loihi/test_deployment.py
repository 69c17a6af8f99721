import json

import numpy as np
import pytest
import torch

import spiking
from hw.loihi.conversion import convert
from hw.loihi.deployment import deploy
from hw.loihi.lava import LavaRun
from hw.loihi.report import warnings
from hw.loihi.simulator import Simulator
from spiking import interop
from spiking.errors import SpikingError
from spiking.nn.network import Network
from spiking.nn.parts import Dense, Flatten, Population

SIZE = WIDTH, HEIGHT = 12, 6
CLASSES = ["<left>", "right"]


def clip(side, seed):
    """Events all over, and more of them on one side."""
    random = np.random.default_rng([side, seed])
    x = np.where(random.random(400) < 0.7, random.integers(0, 6, 400) + 6 * side, seed % WIDTH)
    y, p = random.integers(0, HEIGHT, 400), random.integers(0, 2, 400)
    return spiking.Events(np.arange(400) * 20, x, y, p, *SIZE, end_us=8000)


def sides(seeds):
    clips = [clip(side, seed) for side in (0, 1) for seed in seeds]
    return spiking.Dataset(clips, np.repeat(CLASSES, len(seeds)))


@pytest.fixture(scope="module")
def training():
    return sides(range(32))


@pytest.fixture(scope="module")
def test():
    return sides(range(100, 110))


@pytest.fixture(scope="module")
def model(training):
    return spiking.model("snn", epochs=10).fit(training.recordings, training.labels)


def side_counter(weight=None, **neurons):
    """Each class's neuron adds up its own side."""
    own_side = np.arange(WIDTH) // 6 == np.arange(2)[:, None]
    weight = np.tile(own_side, 2 * HEIGHT) * 0.03 if weight is None else weight
    constants = {k: np.float32([v]) for k, v in ({"decay": 0.5, "threshold": 1} | neurons).items()}
    layers = {"flat": Flatten(), "sum": Dense(np.float32(weight)), "out": Population(**constants)}
    return Network(layers, (2, HEIGHT, WIDTH), 1000, 8)


def test_a_mismatch_with_lava_is_counted_and_named(model, test, tmp_path, monkeypatch):
    def faulty_lava(network, windows, **_):
        spikes = [layer.spikes for layer in Simulator(network).run(windows)]
        spikes[1][(0, slice(3), *[0] * (spikes[1].ndim - 2))] ^= True
        return LavaRun(spikes, 1.0)

    monkeypatch.setattr("hw.loihi.deployment.run_lava", faulty_lava)
    monkeypatch.setattr("hw.loihi.deployment.lava_python", lambda _: None)
    summary = deploy(model, test, lava=True, out=tmp_path).summary
    assert summary["lava_spike_mismatches"] == summary["layers"][1]["lava_mismatches"] == 3
    second = summary["layers"][1]["name"]
    assert f"spikes differ, starting at layer {second}." in (tmp_path / "report.html").read_text()


def test_a_saved_model_needs_nothing_else(model, test, tmp_path):
    model.save(tmp_path / "m.safetensors")
    converted = convert(spiking.load(tmp_path / "m.safetensors"))
    assert "kept from its training data" in converted.history[0]
    empty = spiking.Events([], [], [], [], *SIZE)
    assert converted.predict([*test.recordings, empty]).tolist() == [*test.labels, ""]


def test_the_test_data_does_not_shape_the_network(model, test, training):
    first, second = (deploy(model, data).converted.network for data in (test, training))
    for one, other in zip(first.layers, second.layers, strict=True):
        np.testing.assert_array_equal(one.synapses.weight, other.synapses.weight)
    with pytest.raises(SpikingError, match="leak"):
        deploy(model, training.subset([0, 40]), train=training)


def test_training_clips_are_not_passed_off_as_a_test(model, test, tmp_path):
    model.save(tmp_path / "m")
    summary = deploy(spiking.load(tmp_path / "m"), sides(range(3)), train=test).summary
    assert (summary["data"]["training_clips"], summary["data"]["held_out"]) == (6, False)
    assert "none is held out" in warnings(summary)[0]
    summary = deploy(model, test).summary
    assert summary["data"]["held_out"]
    assert warnings(summary) == []


def test_clips_that_were_trained_or_tuned_on_are_left_out_with_their_subjects(model):
    mixed = sides([0, 100, 101, 102])
    mixed.subjects = np.array([*"aabc"] * 2)
    data = deploy(model, mixed, train=sides([102]), epochs=0).summary["data"]
    assert [data[key] for key in ("clips", "training_clips", "left_out")] == [2, 4, 6]
    assert data["held_out"]


def test_an_imported_networks_test_data_is_not_known_to_be_held_out(test, training):
    summary = deploy(interop.as_model(side_counter(), CLASSES), test, train=training).summary
    assert not summary["data"]["held_out"]
    assert "does not record" in warnings(summary)[0]


def test_work_is_a_mean_per_clip(test):
    summary = deploy(interop.as_model(side_counter(), CLASSES), test).summary
    frames = [spiking.encode(clip, "count", window_us=1000) for clip in test.recordings]
    assert summary["fit"]["synaptic_operations"] == np.count_nonzero(frames) / len(test)
    assert summary["fit"]["neuron_updates"] == 2 * 8


@pytest.mark.parametrize("library", ["snntorch", "norse", "nir"])
def test_imported_networks(model, test, library):
    pytest.importorskip(library)
    network = model.network()
    shape = () if library == "nir" else (network.input_shape, network.step_us, network.steps)
    foreign = getattr(interop, f"to_{library}")(network)
    imported = interop.as_model(getattr(interop, f"from_{library}")(foreign, *shape), CLASSES)
    summary = deploy(imported, test).summary
    assert summary["accuracy"] == {"float": 1, "quantized": 1}
    assert max(layer["differing_alone"] for layer in summary["layers"]) < 0.05


@pytest.mark.parametrize(("mode", "chip_layers"), [("stepped", 1), ("per-event", 0)])
def test_only_the_stepped_encoder_is_on_the_chip(model, training, test, mode, chip_layers):
    encoding = spiking.model("snn", epochs=10, lif_encoder=mode)
    summary = deploy(encoding.fit(training.recordings, training.labels), test).summary
    assert len(summary["layers"]) == len(convert(model).network.layers) + chip_layers
    assert ("encoder" in summary["host_stages"][0]) == (not chip_layers)
    assert summary["layers"][0]["differing"] < 0.02
    assert summary["accuracy"]["quantized"] == summary["accuracy"]["float"] > 0.8


def test_the_hand_over_says_all_that_the_host_does_to_the_events():
    model = interop.as_model(side_counter(), CLASSES, (24, 12), ceiling=3, refractory_us=50)
    filtering, counting, _ = convert(model).split.host_stages
    assert filtering == "the filter refractory_us=50"
    assert counting.endswith("8 steps of 1,000 µs, in blocks of 2×2 pixels, up to 3 each")


def test_fine_tuning_recovers_what_rounding_loses(training, test):
    # A large weight on a pixel of each side rounds all the others to zero.
    weight = side_counter().layers["sum"].weight * np.float32(0.4)
    weight[0, 6], weight[1, 0] = -40, -40
    model = interop.as_model(side_counter(weight, decay=1), CLASSES, shift=0, zoom=0, rotation=0)
    accuracies = [
        deploy(model, test, train=training, epochs=epochs).summary["accuracy"] for epochs in (0, 30)
    ]
    assert accuracies[0]["quantized"] < accuracies[0]["float"] - 0.2
    assert accuracies[1]["quantized"] >= accuracies[1]["float"]


def test_adapt_replaces_a_subtractive_reset(training, test):
    model = interop.as_model(side_counter(reset_drop=1), CLASSES)
    with pytest.raises(SpikingError, match="resets by subtraction"):
        deploy(model, test, train=training)
    with pytest.raises(SpikingError, match="--train"):
        deploy(model, test, adapt=True)
    state = torch.get_rng_state()
    summary = deploy(model, test, train=training, adapt=True).summary
    assert summary["conversion"][0] == "Adapted to the chip: the layer 'out' now resets to zero."
    assert summary["accuracy"]["quantized"] == 1
    assert torch.equal(state, torch.get_rng_state())


def test_sfnn_says_what_stays_on_the_host(training, test, tmp_path):
    model = spiking.model("sfnn").fit(training.recordings, training.labels)
    empty = spiking.Events([], [], [], [], *SIZE)
    data = spiking.Dataset([empty, *test.recordings], [CLASSES[0], *test.labels])
    deployed = deploy(model, data, out=tmp_path)
    assert deployed.converted.predict([empty]).tolist() == [""]
    assert deployed.summary["accuracy"]["quantized"] > 0.8
    assert "C1, which compares analogue responses" in (tmp_path / "report.html").read_text()


def test_only_an_earlier_deployment_is_overwritten(model, test, tmp_path):
    deploy(model, test, out=tmp_path)
    deploy(model, test.subset([0]), out=tmp_path)
    assert json.loads((tmp_path / "deploy.json").read_text())["data"]["clips"] == 1
    (tmp_path / "deploy.json").unlink()
    with pytest.raises(SpikingError, match="not from a deployment"):
        deploy(model, test, out=tmp_path)


def test_other_models_and_other_classes_are_refused(model, training):
    with pytest.raises(SpikingError, match="class 'up', which the model was not trained on"):
        deploy(model, spiking.Dataset([clip(0, 0)], ["up"]))
    with pytest.raises(SpikingError, match="KNN model cannot run on Loihi"):
        convert(spiking.model("knn").fit(training.recordings, training.labels))
