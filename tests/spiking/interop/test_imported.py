from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone

import spiking
from spiking import Events, SpikingError, interop, nn
from spiking.interop import as_model, to_nir, to_norse, to_snntorch
from spiking.nn.network import Network
from spiking.nn.parts import Dense, Flatten, Population
from tests.spiking.interop.networks import lively
from tests.tiny import HEIGHT, WIDTH, column

SHAPE = 2, HEIGHT, WIDTH
LIF = Population(np.float32([0.5]), threshold=np.float32([1]))


def column_detector(columns, shape=SHAPE, last=LIF):
    """Output i answers to the events in `columns[i]`."""
    weight = np.zeros((len(columns), *shape), np.float32)
    for output, x in enumerate(columns):
        weight[output, :, :, x] = 1
    dense = Dense(weight.reshape(len(columns), -1))
    return Network({"flat": Flatten(), "dense": dense, "out": last}, shape, 2500, 4)


def test_it_predicts_as_it_is_with_classes_in_the_order_of_the_outputs():
    thresholds = Population(np.float32([0.5]), threshold=np.float32([1, 1, 99]))
    model = as_model(column_detector([1, 5, 9], last=thresholds), ["west", "centre", "east"])
    assert model.peak_drives_ == {}
    assert model.predict([column(x) for x in (5, 1, 9, 3)]).tolist() == ["centre", "west", "", ""]


def test_numbered_classes_are_in_numeric_order_by_default():
    clips, labels = [column(x) for x in range(11)], [str(x) for x in range(11)]
    model = spiking.model("network", source=column_detector(range(11)), epochs=0)
    assert model.fit(clips, labels).predict(clips).tolist() == labels


@pytest.mark.parametrize("library", [None, "snntorch", "norse", "nir"])
def test_fewer_classes_keep_their_own_outputs(library, tmp_path):
    network = as_model(column_detector([1, 2, 4, 5, 7, 8, 10, 11]), [*"abcd"]).network()
    if library == "nir":
        interop.write_nir(tmp_path / "n.nir", network)
        network = interop.from_nir(tmp_path / "n.nir")
    elif library:
        exported = getattr(interop, f"to_{library}")(network)
        network = getattr(interop, f"from_{library}")(exported, SHAPE, 2500, 4)
    clips = [column(x) for x in (4, 11, 1, 7)]
    fitted = spiking.model("network", source=network, epochs=0).fit(clips[:2], ["b", "d"])
    for model in (fitted, as_model(network, ["d", "b"])):
        assert model.predict(clips).tolist() == ["b", "d", "", ""]
        assert model.network().classes == ("b", "d")


def test_given_classes_may_outnumber_the_labels_and_new_labels_rename_them():
    clips, source = [column(4), column(9)], column_detector([9, 1, 4])
    model = spiking.model("network", source=source, classes=(*"xyz",), epochs=0)
    assert model.fit(clips, ["z", "x"]).predict(clips).tolist() == ["z", "x"]
    renamed = spiking.model("network", source=model.network(), epochs=0).fit(clips, [1, 0])
    assert renamed.predict(clips).tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore:The training of")
@pytest.mark.parametrize("wrapped", [False, True])
def test_equal_spike_counts_tie_exactly_and_the_first_class_wins(wrapped):
    """Each OFF pixel fires one voter of "a", and each ON pixel one of "b"."""
    layers = {"flat": Flatten(), "dense": Dense(2 * np.eye(100, dtype=np.float32)), "out": LIF}
    network, random, clips = Network(layers, (2, 1, 50), 1000, 12), np.random.default_rng(0), []
    for _ in range(30):
        cells = np.concatenate([random.choice(600, 40, replace=False) for _ in "ab"])
        order = cells.argsort()
        steps, x = np.divmod(cells[order], 50)
        clips.append(Events(1000 * steps, x, 0 * x, order >= 40, 50, 1, start_us=0, end_us=12_000))
    model = as_model(network, ["a", "b"])
    if wrapped:
        settings = {"steps": 12, "side": 50, "epochs": 1, "learning_rate": 1e-9}
        settings |= {"step_us": 1000, "region": "sensor", "trim": False, "hot_pixels": False}
        model = spiking.model("torch", module=network.to_module(), **settings)
        model.fit(clips, ["a", "b"] * 15)
    assert (model.predict_proba(clips) == 0.5).all()
    assert (model.predict(clips) == "a").all()


def test_counts_reach_it_whole_and_in_place_unless_there_is_a_ceiling():
    burst = Events([2500] * 300, [2] * 300, [0] * 300, [1] * 300, WIDTH, HEIGHT, start_us=0)
    network = column_detector([1, 9])
    inputs = as_model(network, ["a", "b"]).inputs(burst)
    assert inputs.shape == (1, 4, *SHAPE)
    assert inputs[0, 1, 1, 0, 2] == inputs.sum() == 300
    assert as_model(network, ["a", "b"], ceiling=1).inputs(burst).sum() == 1


def test_flat_and_pooled_input_take_the_sensors_size():
    pooled = column_detector([0, 4], shape=(2, 3, 6))
    flat = Network({"dense": pooled.layers["dense"], "out": LIF}, (36,), 2500, 4)
    for network in (pooled, flat):
        model = as_model(network, ["a", "b"], size=(WIDTH, HEIGHT))
        assert model.predict([column(9), column(1)]).tolist() == ["b", "a"]
        assert model.network().input_shape == (2, 3, 6)


def test_a_readouts_mean_voltage_is_the_logit():
    model = as_model(column_detector([1, 9], last=Population(np.float32([0]))), ["a", "b"])
    twenty_events_in_four_steps = torch.tensor([[5.0, 0]]).softmax(1)
    np.testing.assert_allclose(model.predict_proba([column(1)]), twenty_events_in_four_steps, 1e-4)


def test_it_trains_further_and_is_saved_whole(tmp_path):
    neurons = nn.CubaLIF([0.5, 0.6, 0.7], reset="subtract", surrogate=nn.Surrogate("sigmoid", 3))
    layers = nn.Conv2d(2, 3, 3, padding=(1, 2)), nn.MaxPool2d(2), neurons, nn.AvgPool2d(2)
    module = lively(nn.Sequential(*layers, nn.Flatten(), nn.Linear(9, 4), nn.LIF()))
    source = Network.from_module(module, SHAPE, 2500, 4)
    before = source.layers["0"].weight.copy()
    clips = [column(x, seed=seed) for x in (1, 9) for seed in range(8)]
    labels = ["left"] * 8 + ["right"] * 8
    settings = {"classes": ("left", "right"), "epochs": 40, "learning_rate": 0.03}
    model = clone(spiking.model("network", source=source, **settings))
    assert model.fit(clips, labels).score(clips, labels) == 1
    assert np.array_equal(model.source.layers["0"].weight, before)

    model.save(tmp_path / "m.safetensors")
    loaded = spiking.load(tmp_path / "m.safetensors")
    assert np.array_equal(loaded.predict_proba(clips), model.predict_proba(clips))
    assert loaded.network().layers["2"].surrogate == neurons.surrogate
    assert loaded.costs(clips) == model.costs(clips)
    assert clone(loaded).set_params(epochs=1).fit(clips, labels).score(clips, labels) == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "needs a network"),
        ({"source": column_detector([1, 2, 3])}, r"\(3,\), but 2 classes"),
        ({"source": column_detector([1, 2], shape=(2, 4, 4))}, "no pooling.*12x5"),
        ({"source": column_detector([1, 2]), "classes": ("a", "c")}, "classes are"),
        ({"source": column_detector([1, 2, 3, 4])}, "Give all of its classes"),
        ({"source": replace(column_detector([1, 2, 3, 4]), classes=(*"wxyz",))}, "outputs are for"),
        ({"source": replace(column_detector([1, 2]), classes=("b", "c"))}, "To rename"),
        ({"source": "network.nir"}, "takes a Network"),
    ],
)
def test_a_network_that_does_not_suit_the_data_is_refused(parameters, message):
    with pytest.raises(SpikingError, match=message):
        spiking.model("network", **parameters).fit([column(1), column(2)], ["a", "b"])


@pytest.mark.parametrize("take", [to_snntorch, to_norse, to_nir, lambda one: as_model(one, [0, 1])])
def test_a_model_in_place_of_its_network_is_told_the_way(take):
    with pytest.raises(SpikingError, match=r"not a SNN\. A trained model's network\(\)"):
        take(spiking.model("snn"))
