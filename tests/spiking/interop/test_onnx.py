import json

import numpy as np
import pytest

import spiking
from spiking import nn
from spiking.errors import SpikingError
from spiking.interop import as_model, from_nir, to_onnx
from tests.bars import CLASSES, CLIP_US, HEIGHT, WIDTH, bar, trained
from tests.commands import run
from tests.spiking.interop.networks import lively

onnxruntime = pytest.importorskip("onnxruntime")
CLIPS = [bar(label, 300 + seed) for seed, label in enumerate(CLASSES * 3)]


def session_for(model, step=False):
    return onnxruntime.InferenceSession(to_onnx(model, step=step).SerializeToString())


def with_delays_and_a_loop():
    loop = nn.Recurrent(nn.AdaptiveLIF(), nn.Linear(8, 8))
    layers = nn.AvgPool2d(8), nn.Flatten(), nn.Delay([0, 2]), nn.Linear(48, 8), loop
    module = lively(nn.Sequential(*layers, nn.Linear(8, 6), nn.GradedLIF()), 1)
    return as_model(nn.Network.from_module(module, (2, HEIGHT, WIDTH), 10_000, 8), CLASSES)


def test_the_command_writes_a_file_that_labels_as_predict_does(tmp_path):
    trained("snn").save(model := tmp_path / "snn.safetensors")
    run("export", model, "--out", out := tmp_path / "snn.onnx")
    session = onnxruntime.InferenceSession(out)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["encoder"])["step_us"] == trained("snn").encoder_.step_us
    clips = [*CLIPS, bar("down", 1, duration_us=5 * CLIP_US // 2)]
    inputs = [trained("snn").inputs(clip).astype(np.float32) for clip in clips]
    winners = [session.run(None, {"counts": one})[0].sum(0).argmax() for one in inputs]
    labels = np.take(json.loads(metadata["classes"]), winners)
    assert labels.tolist() == trained("snn").predict(clips).tolist() == [*CLASSES * 3, "down"]
    assert spiking.__path__[0].encode() not in out.read_bytes()
    assert "--force" in run("export", model, "--out", out, status=1).stderr
    run("export", model, "--out", tmp_path / "snn.NIR")
    assert from_nir(tmp_path / "snn.NIR").classes == CLASSES


def test_a_cnn_with_a_memory_gives_its_probabilities():
    model = trained("cnn", memory=4, steps=8, step_us=10_000, epochs=2)
    clip = bar("down", 1, duration_us=5 * CLIP_US // 2)
    scores = session_for(model).run(None, {"counts": model.inputs(clip).astype(np.float32)})[0]
    assert scores.sum(0) / scores.sum() == pytest.approx(model.predict_proba([clip])[0], abs=1e-4)


@pytest.mark.parametrize(
    "make", [with_delays_and_a_loop, lambda: trained("cnn")], ids=["snn", "cnn"]
)
def test_steps_add_up_to_the_window(make):
    model = make()
    session = session_for(model, step=True)
    windows = np.concatenate([model.inputs(clip) for clip in CLIPS]).astype(np.float32)
    names = [one.name for one in session.get_inputs()]
    state = [np.zeros((6, *one.shape[1:]), np.float32) for one in session.get_inputs()[1:]]
    for counts in windows.swapaxes(0, 1):
        scores, *state = session.run(None, dict(zip(names, [counts, *state], strict=True)))
    expected = model.predict_proba(CLIPS)
    if model.is_spiking:
        spikes = model.network_(model.as_batch(windows))[0].detach().numpy()
        expected = spikes.reshape(6, 8, 2, 3).sum((1, 3))
    assert scores == pytest.approx(expected, abs=1e-4) and np.ptp(scores) > 0.1


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [("sfnn", "a.onnx", "snn and cnn"), ("cnn", "a.nir", "spiking"), ("snn", "a.pt", ".onnx or")],
)
def test_refusals(tmp_path, name, file, cause):
    with pytest.raises(SpikingError, match=cause):
        spiking.export(trained(name), tmp_path / file)
    assert not list(tmp_path.iterdir())
