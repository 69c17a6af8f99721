import json

import numpy as np
import pytest
import torch

import spiking
from hw.speck import fit
from hw.speck.deployment import deploy
from hw.speck.lowering import lower
from spiking import nn
from spiking.errors import SpikingError
from spiking.interop import as_model, from_nir, to_sinabs
from tests.bars import CLASSES, bar, trained
from tests.commands import run

LABELS = CLASSES * 4
CLIPS = [bar(label, 400 + seed) for seed, label in enumerate(LABELS)]


def speck_model():
    return trained("snn-speck", epochs=12, batch_size=8, rotation=0)


def blocks_of(*layers, shape=(2, 64, 64)):
    return lower(nn.Network.from_module(nn.Sequential(*layers), shape, 1000, 4))


def convolution(*sizes, **options):
    return nn.Conv2d(*sizes, bias=False, **options)


def test_the_command_writes_a_network_that_sinabs_runs_exactly(tmp_path):
    speck_model().save(model := tmp_path / "speck.safetensors")
    for index, (clip, label) in enumerate(zip(CLIPS, LABELS, strict=True)):
        spiking.write(tmp_path / "test" / label / f"{index}.aedat4", clip)
    arguments = "deploy", model, "--data", tmp_path / "test", "--out", tmp_path / "out"
    assert "5 of 9 cores" in run(*arguments, "--target", "speck").stdout
    summary = json.loads((tmp_path / "out" / "deploy.json").read_text())
    assert summary["accuracy"] == {"float": 1, "quantized": 1}
    assert len({layer["core"] for layer in summary["layers"]}) == 5
    assert "for this chip" in run(*arguments, status=1).stderr

    network = from_nir(tmp_path / "out" / "network.nir")
    weights = [part.weight for part in network.layers.values() if hasattr(part, "weight")]
    assert all((one % 1 == 0).all() and 120 < np.abs(one).max() <= 127 for one in weights)
    assert as_model(network, CLASSES).score(CLIPS, LABELS) == 1
    pytest.importorskip("sinabs")
    x = torch.tensor(np.concatenate([network.encoder(clip) for clip in CLIPS])).float()
    ours = network.to_module()(x)[0].flatten(0, 1)
    assert torch.equal(to_sinabs(network)(x.flatten(0, 1)), ours) and ours.any()


def test_memory_by_hand():
    """16 x 2^(4 + 5) words of weights, and 32 x 2^(6 + 6) of neurons."""
    blocks = blocks_of(convolution(16, 32, 3, padding=1), nn.IAF(), shape=(16, 64, 64))
    assert fit.placed(blocks) == [(8 * 1024, 128 * 1024, None)]
    assert "131,072 for neurons" in next(fit.problems(blocks))


def test_large_layers_get_the_only_cores_that_hold_them():
    wide = [layer for _ in range(3) for layer in (convolution(64, 64, 3, padding=1), nn.IAF())]
    cores = [usage.core for usage in fit.placed(blocks_of(*wide, shape=(64, 8, 8)))]
    assert set(cores) == {5, 6, None}


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ((convolution(2, 2, 17), nn.IAF()), "17 for its kernel side"),
        ((convolution(2, 2, 3, stride=3), nn.IAF()), "stride"),
        ((convolution(2, 2, 3), nn.IAF(), nn.AvgPool2d(3), convolution(2, 2, 1), nn.IAF()), "by 3"),
        ([one for _ in range(10) for one in (convolution(2, 2, 1), nn.IAF())], "none is left"),
    ],
)
def test_each_limit_is_named(layers, cause):
    (problem,) = fit.problems(blocks_of(*layers))
    assert cause in problem


@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_other_models_are_pointed_to_the_preset(name):
    with pytest.raises(SpikingError, match="snn-speck"):
        deploy(trained(name), spiking.Dataset(CLIPS, LABELS))
