import numpy as np
import pytest
import torch

import spiking
from spiking import Events, SpikingError
from spiking.interop import as_model
from spiking.nn.compression import synapse_layers

SMALL = {"channels": (8, 8), "memory": 0, "steps": 2, "side": 20, "region": "sensor", "augment": 0}


def stripes(places, seed, scale=1, count=6):
    """Clips whose class is the column of a stripe."""
    random, clips = np.random.default_rng(seed), []
    for place in np.repeat(places, count):
        x = random.integers(4 * place * scale, (4 * place + 4) * scale, 300 * scale**2)
        t, y, p = (random.integers(0, high, len(x)) for high in (1000, 12 * scale, 2))
        clips.append(Events(np.sort(t), x, y, p, 20 * scale, 12 * scale, start_us=0, end_us=1000))
    return clips, np.repeat(places, count)


def trained(kind):
    if kind == "network":
        return as_model(trained("snn").network(), [1, 3])
    settings = SMALL
    if kind == "torch":
        layers = torch.nn.Flatten(), torch.nn.Linear(960, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)
        settings = {"module": torch.nn.Sequential(*layers), "layout": "stacked", "steps": 2}
    if kind == "sdnn":
        return spiking.model(kind, source=spiking.model("cnn", epochs=20, **SMALL)).fit(
            *stripes([1, 3], 0)
        )
    if kind == "lrcn":
        settings = {"width": 1 / 16, "frames": 2, "window_us": 500, "side": 16, "augment": 0}
    return spiking.model(kind, epochs=20, **settings).fit(*stripes([1, 3], 0))


@pytest.mark.parametrize("kind", ["snn", "cnn", "torch", "network", "sdnn", "lrcn"])
def test_every_kind_learns_more_classes_on_a_larger_sensor_and_is_saved(kind, tmp_path):
    torch.manual_seed(0)
    source, places = trained(kind), [0, 1, 2, 3]
    before = source.predict_proba(stripes([1, 3], 5)[0])
    model = spiking.fine_tune(source, epochs=40, augment=0).fit(*stripes(places, 1, scale=3))
    model.save(tmp_path / "tuned.safetensors")
    supplied = {"module": source.module} if kind == "torch" else {}
    loaded = spiking.load(tmp_path / "tuned.safetensors", **supplied)
    assert loaded.score(*stripes(places, 2, scale=3)) >= 0.9
    assert "knew 2 of these 4 classes" in " ".join(loaded.notes())
    np.testing.assert_array_equal(source.predict_proba(stripes([1, 3], 5)[0]), before)


@pytest.mark.parametrize("kind", ["snn", "cnn"])
def test_known_classes_keep_their_outputs_and_frozen_layers_their_values(kind):
    source = trained(kind)
    idle = spiking.fine_tune(source, epochs=1, freeze=-1, learning_rate=1e-9)
    idle.fit(*stripes([0, 1, 3], 1))
    old, new = (synapse_layers(one.network_)[-1].weight for one in (source, idle))
    torch.testing.assert_close(new[1:], old)

    model = spiking.fine_tune(source, epochs=5, freeze=1).fit(*stripes([0, 2], 1))
    old, new = source.network_.state_dict(), model.network_.state_dict()
    names = [name for name in old if "decay" not in name and "threshold" not in name]
    same = [torch.equal(old[name], new[name]) for name in names]
    frozen = 1 if kind == "snn" else 6  # with the batch norm's statistics
    assert same == [True] * frozen + [False] * (len(names) - frozen)


def test_wrong_starts_are_refused(tmp_path):
    (source := trained("cnn")).save(tmp_path / "cnn.safetensors")
    data = stripes([0, 2], 1)
    with pytest.raises(SpikingError, match="3 layers of weights"):
        spiking.fine_tune(source, freeze=3).fit(*data)
    with pytest.raises(SpikingError, match="differs from this one in"):
        spiking.fine_tune(source, channels=(8, 16)).fit(*data)
    with pytest.raises(SpikingError, match="no torch model"):
        spiking.fine_tune(spiking.model("knn").fit(*data))
    with pytest.raises(SpikingError, match="Give a model to start from"):
        spiking.model("cnn", freeze=1).fit(*data)
    models = {"tuned": spiking.fine_tune(tmp_path / "cnn.safetensors")}
    with pytest.raises(SpikingError, match=r"model cnn\.safetensors was trained on 2 of"):
        spiking.compare(spiking.Dataset(*stripes([1, 3], 0)), models)
