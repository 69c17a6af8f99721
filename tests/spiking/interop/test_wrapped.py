import numpy as np
import pytest
import snntorch
import torch
from norse import torch as norse
from safetensors.numpy import load_file
from sklearn.base import clone
from spikingjelly.activation_based import functional, layer, neuron
from torch.nn import Flatten, Linear, Sequential

import spiking
from spiking import Events, SpikingError, interop, nn
from spiking.interop.foreign import copy_of
from tests.spiking.interop.networks import each, run_ours
from tests.tiny import HEIGHT, WIDTH, column

PIXELS = 2 * HEIGHT * WIDTH
CLIPS = [column(x, seed=seed) for x in (1, 9) for seed in range(6)]
LABELS = ["left"] * 6 + ["right"] * 6


class HomeMade(torch.nn.Module):
    """Keeps its state in a buffer, in an attribute that it makes, and in a list."""

    gives_spikes = True

    def __init__(self):
        super().__init__()
        self.register_buffer("voltage", torch.zeros(()))
        self.seen = []

    def forward(self, x):
        self.seen.append(x)
        self.trace = getattr(self, "trace", 0) + x
        self.voltage = self.voltage + self.trace / len(self.seen)
        return nn.Surrogate().spike(self.voltage - 1)


class Looping(torch.nn.Module):
    """As snnTorch's tutorials write it."""

    def __init__(self):
        super().__init__()
        self.dense, self.lif = Linear(PIXELS, 2), snntorch.Leaky(0.9)

    def forward(self, x):
        voltage, record = self.lif.init_leaky(), []
        for step in x:
            spikes, voltage = self.lif(self.dense(step.flatten(1)), voltage)
            record.append(spikes)
        return torch.stack(record), voltage


def in_snntorch(**options):
    neurons = snntorch.Leaky(0.9, init_hidden=True, output=True, **options)
    return Sequential(Flatten(), Linear(PIXELS, 2), neurons)


def in_spikingjelly():
    module = Sequential(layer.Flatten(), layer.Linear(PIXELS, 2), neuron.IFNode())
    functional.set_step_mode(module, "m")
    return module


SPIKING = {
    "snntorch": lambda: {"module": in_snntorch()},
    "own loop": lambda: {"module": Looping(), "layout": "time_first"},
    "norse": lambda: {
        "module": norse.SequentialState(Flatten(), Linear(PIXELS, 2), norse.IAFCell())
    },
    "norse sequences": lambda: {
        "module": norse.SequentialState(norse.Lift(Flatten()), Linear(PIXELS, 2), norse.IAF())
    },
    "spikingjelly": lambda: {"module": in_spikingjelly()},
    "ours": lambda: {"module": nn.Sequential(nn.Flatten(), nn.Linear(PIXELS, 2), nn.LIF())},
    "home-made": lambda: {"module": Sequential(Flatten(), Linear(PIXELS, 2), HomeMade())},
}
NOT_SPIKING = {
    "lazy frames": lambda: {
        "module": Sequential(
            torch.nn.LazyConv2d(3, 3), torch.nn.LazyBatchNorm2d(), Flatten(), torch.nn.LazyLinear(2)
        ),
        "layout": "stacked",
    },
    "voltage": lambda: {"module": in_snntorch(reset_mechanism="none")},
}


def fitted(epochs=12, **parameters):
    model = spiking.model("torch", steps=4, epochs=epochs, learning_rate=0.1, **parameters)
    return clone(model).fit(CLIPS, LABELS)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(**each(SPIKING | NOT_SPIKING))
def test_it_learns_and_no_state_reaches_another_sample_or_the_file(make, tmp_path):
    model = fitted(**make())
    assert model.score(CLIPS, LABELS) == 1
    assert model.is_spiking == (make in SPIKING.values())
    together = model.predict_proba(CLIPS)
    alone = np.concatenate([model.predict_proba([clip]) for clip in CLIPS])
    np.testing.assert_allclose(alone, together, atol=1e-5)

    model.save(tmp_path / "m.safetensors")
    assert not [name for name in load_file(tmp_path / "m.safetensors") if "voltage" in name]
    loaded = spiking.load(tmp_path / "m.safetensors", module=make()["module"])
    assert np.array_equal(loaded.predict_proba(CLIPS), together)


@pytest.mark.parametrize(**each(SPIKING))
def test_costs_and_the_raster_count_their_spikes(make):
    model = fitted(epochs=1, **make())
    (dense,) = (part for part in model.module_.modules() if isinstance(part, Linear))
    with torch.no_grad():
        dense.weight.fill_(-0.001)[1] = 1.5
        dense.bias.zero_()
    step_us = model.encoder_.step_us
    clip = Events([3 * step_us], [0], [0], [1], WIDTH, HEIGHT, start_us=0)
    if make is SPIKING["home-made"]:
        dense.weight.data *= 4
    costs = model.costs([clip, clip])
    assert (costs.accumulates, costs.multiply_accumulates) == (2, 0)
    assert costs.spike_sparsity == 7 / 8
    ((times_us, neurons),) = model.spikes(clip).values()
    assert (times_us.tolist(), neurons.tolist()) == ([3 * step_us], [1])
    assert model.predict([Events([], [], [], [], WIDTH, HEIGHT)]).tolist() == [""]


def test_a_module_that_has_just_been_trained_is_left_alone():
    module = in_snntorch()
    module(torch.full((3, 2, HEIGHT, WIDTH), 5.0))[1].sum().backward()
    weight, voltage = module[1].weight.clone(), module[2].mem.clone()
    assert fitted(module=module).score(CLIPS, LABELS) == 1
    assert torch.equal(module[1].weight, weight)
    assert torch.equal(module[2].mem, voltage)


def test_a_copy_of_norses_recurrent_cell_still_has_no_self_connections():
    cell = copy_of(norse.LIFRecurrentCell(3, 3))
    cell.recurrent_weights.sum().backward()
    assert torch.equal(cell.recurrent_weights.grad, 1 - torch.eye(3))


@pytest.mark.parametrize("name", ["snntorch", "norse", "spikingjelly", "ours"])
def test_the_trained_module_becomes_a_network(name):
    model = fitted(**SPIKING[name]())
    spikes = run_ours(model.network(), torch.tensor(model.inputs(CLIPS[0])))
    ((_, neurons),) = model.spikes(CLIPS[0]).values()
    assert spikes.nonzero()[:, 2].tolist() == neurons.tolist() != []


def trained_elsewhere(columns, width=WIDTH):
    """Output i answers to the events in `columns[i]`. It is frozen, and in training mode."""
    dense = Linear(2 * HEIGHT * width, len(columns), bias=False)
    dense.weight.data = 2 * torch.eye(width)[list(columns)].repeat(1, 2 * HEIGHT)
    layers = Flatten(), dense, torch.nn.BatchNorm1d(len(columns)), neuron.IFNode()
    return Sequential(*layers).requires_grad_(False)


def test_with_no_epochs_nothing_changes_and_it_saves_and_streams(tmp_path):
    module = trained_elsewhere([9, 5, 1])
    settings = {"classes": ("right", "middle", "left"), "steps": 4, "step_us": 2500, "ceiling": 1}
    model = spiking.model("torch", module=module, epochs=0, **settings).fit(CLIPS, LABELS)
    torch.testing.assert_close(model.module_.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert (model.encoder_.steps, model.encoder_.step_us, model.encoder_.ceiling) == (4, 2500, 1)
    model.save(tmp_path / "m.safetensors")
    loaded = spiking.load(tmp_path / "m.safetensors", module=trained_elsewhere([0, 0, 0]))
    for one in (model, loaded, interop.as_model(loaded.network(), ["left", "right"])):
        assert one.predict(CLIPS).tolist() == LABELS
        assert one.stream().push(CLIPS[-1])[-1].label == "right"


def test_with_no_epochs_the_input_is_whole_and_numbered_classes_are_in_numeric_order():
    def burst(x):
        """A hot pixel throughout, and a short action late in the clip."""
        t = np.sort(np.r_[np.arange(0, 80_000, 100), [70_000] * 300])
        return Events(t, np.where(t == 70_000, x, 99), 0 * t, 0 * t, 100, HEIGHT)

    clips, labels = list(map(burst, range(11))), list(map(str, range(11)))
    model = spiking.model("torch", module=trained_elsewhere(range(11), 100), epochs=0)
    assert model.fit(clips, labels).predict(clips).tolist() == labels
    assert model.inputs(clips[0]).sum() == len(clips[0])
    with pytest.raises(SpikingError, match="Give all of its classes"):
        model.fit(clips[:2], labels[:2])


def test_with_no_epochs_an_exported_module_keeps_its_encoder_and_classes():
    source = interop.from_spikingjelly(trained_elsewhere([9, 1, 5]), (2, HEIGHT, WIDTH), 700, 5)
    ready = interop.as_model(source, ["right", "left", "middle"], ceiling=2)
    model = spiking.model("torch", module=interop.to_snntorch(ready.network()), epochs=0)
    assert model.fit(CLIPS, LABELS).predict(CLIPS).tolist() == LABELS
    np.testing.assert_array_equal(model.inputs(CLIPS[0]), ready.inputs(CLIPS[0]))
    assert "earlier training data is unknown" in model.notes()[0]


def test_loading_needs_a_module_that_is_built_the_same_way(tmp_path):
    fitted(epochs=1, module=in_snntorch()).save(path := tmp_path / "m.safetensors")
    with pytest.raises(SpikingError, match=r"spiking\.load\(path, module="):
        spiking.load(path)
    with pytest.raises(SpikingError, match="not built like"):
        spiking.load(path, module=Sequential(in_snntorch()))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, "needs its torch module"),
        (Sequential(Flatten(), Linear(7, 2)), "failed on a trial.*5 high and 12 wide"),
        (Sequential(Flatten(), Linear(PIXELS, 3)), "must give 2 outputs"),
        (Looping(), "layout='step'"),
        (Flatten(), "no parameter"),
    ],
)
def test_a_module_that_does_not_fit_is_told_what_it_gets(module, message):
    with pytest.raises(SpikingError, match=message):
        fitted(module=module)
