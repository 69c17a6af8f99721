import re
from functools import cache

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

import spiking
from baselines.video import size
from baselines.video.c3d import C3DNetwork
from baselines.video.classifier import C3D, CNN_LSTM, LRCN, MICT
from baselines.video.cnn_lstm import Backbone, LSTMHead
from baselines.video.frames import FrameEncoder, as_bytes, resized, white_level
from baselines.video.lrcn import LRCNNetwork
from baselines.video.mict import MiCTNetwork
from baselines.video.size import Size
from spiking.data import Recording
from spiking.data.gestures import gestures
from spiking.errors import SpikingError
from spiking.planning import Plan
from tests.tiny import column, write_bin

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
OFFLINE = {CNN_LSTM: {"weights": "random"}, LRCN: {}, C3D: {}, MICT: {"weights": "random"}}
TINY = {"width": 1 / 16, "frames": 4, "epochs": 1}


@cache
def swipes(takes=1):
    """MoveLeft and MoveRight: four subjects to train on, and two others."""
    data = gestures(subjects=6, takes=takes, low_takes=0)
    chosen, unseen = np.isin(data.labels, ["MoveLeft", "MoveRight"]), data.subjects > "s04"
    parts = (data.subset(np.flatnonzero(chosen & side)) for side in (~unseen, unseen))
    return tuple((part.recordings, part.labels) for part in parts)


def hub_file(name):
    try:
        return hf_hub_download(name, "model.safetensors")
    except Exception as error:
        pytest.skip(f"the model hub cannot be reached: {type(error).__name__}")


@pytest.mark.parametrize(
    ("network", "frames", "side", "classes", "expected"),
    [
        (LSTMHead, 40, 299, 16, 34_619_904 + 513 * 16),
        (LRCNNetwork, 40, 80, 16, 5_508_512 + 257 * 16),
        (C3DNetwork, 16, 112, 487, 79_991_015),
        (C3DNetwork, 40, 80, 16, 82_255_632),
        (C3DNetwork, 40, 80, 5, 82_210_565),
        (C3DNetwork, 200, 80, 2, 270_941_954),
        (MiCTNetwork, 40, 80, 101, 16_051_685),
    ],
)
def test_full_size_parameter_counts(network, frames, side, classes, expected):
    with torch.device("meta"):
        built = network(Size(frames, side, 1.0), classes)
    assert sum(parameter.numel() for parameter in built.parameters()) == expected


@pytest.mark.parametrize("network", [LRCNNetwork, C3DNetwork, MiCTNetwork])
@pytest.mark.parametrize(("frames", "side", "channels"), [(1, 8, 1), (3, 33, 3), (17, 21, 1)])
def test_every_weight_learns_at_any_size(network, frames, side, channels):
    built = network(Size(frames, side, 1 / 16), 3)
    logits = built(255 * torch.rand(2, side, side, frames, channels))
    logits.sum().backward()
    assert logits.shape == (2, 3)
    assert all(parameter.grad is not None for parameter in built.parameters())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "modality"), [*((kind, "events") for kind in OFFLINE), (C3D, "rgb")]
)
def test_tells_directions_apart_on_unseen_subjects(kind, modality, device):
    training, (clips, labels) = swipes(takes=3)
    settings = OFFLINE[kind] | {"modality": modality, "device": device}
    settings |= {"width": 1 / 16, "frames": 5, "epochs": 30, "batch_size": 8}
    model = kind(**settings).fit(*training)
    assert model.score(clips, labels) > 0.8
    assert model.costs(clips[:1]).multiply_accumulates > 0
    assert "Not the paper's size" in model.notes()[0]


@pytest.mark.parametrize(
    ("kind", "name"), [(CNN_LSTM, "timm/inception_v3.tv_in1k"), (MICT, "timm/resnet18.tv_in1k")]
)
def test_hub_weights_are_used_and_saved(kind, name, tmp_path, monkeypatch):
    published = timm.models.load_state_dict(hub_file(name))
    training, (clips, _) = swipes()
    model = kind(**TINY, learning_rate=1e-9).fit(*training)
    if kind is CNN_LSTM:
        own, layer = model.backbone_.module.state_dict(), "Mixed_7c.branch1x1.conv.weight"
        assert torch.equal(own[layer].cpu(), published[layer])
        assert sum(weight.numel() for weight in model.backbone_.module.parameters()) == 21_785_568
    else:
        own = model.network_.resnet.layer4[1].conv2.weight.cpu()
        torch.testing.assert_close(own, published["layer4.1.conv2.weight"][:32, :32])
    model.save(tmp_path / "model.safetensors")
    monkeypatch.delattr(timm.models, "load_state_dict_from_hf")
    loaded = spiking.load(tmp_path / "model.safetensors")
    np.testing.assert_allclose(loaded.predict_proba(clips), model.predict_proba(clips), atol=1e-6)


def test_weights_from_a_folder(tmp_path):
    weights = timm.create_model("resnet18").state_dict()
    save_file(weights, tmp_path / "model.safetensors")
    model = MICT(**TINY, weights=str(tmp_path), learning_rate=1e-9).fit(*swipes()[0])
    own = model.network_.resnet.conv1.weight.cpu()
    torch.testing.assert_close(own, weights["conv1.weight"][:8])
    with pytest.raises(SpikingError, match="for another network"):
        CNN_LSTM(weights=str(tmp_path)).fit(*swipes()[0])


def test_missing_weights_are_an_error(tmp_path, monkeypatch):
    def unreachable(name):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models, "load_state_dict_from_hf", unreachable)
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.safetensors").write_bytes(b"half a file")
    for weights, message in {
        "timm/resnet18.tv_in1k": "no route. Download",
        tmp_path / "absent": "do not exist",
        tmp_path / "empty": "holds no weights",
        tmp_path / "cut.safetensors": "Cannot get",
    }.items():
        with pytest.raises(SpikingError, match=message):
            MICT(**TINY, weights=str(weights)).fit(*swipes()[0])


def test_refusal_names_settings_that_fit(monkeypatch):
    monkeypatch.setattr(size, "free_bytes", lambda device: 2**27)
    with pytest.raises(SpikingError, match="GiB is free") as refusal:
        C3D(frames=200, device="cpu").fit(*swipes()[0])
    named = re.findall(r"(\w+)=([\d.]+)", str(refusal.value))
    settings = {name: float(text) if "." in text else int(text) for name, text in named}
    assert len(C3D(epochs=1, device="cpu", **settings).fit(*swipes()[0]).history_) == 1


@pytest.mark.parametrize(
    ("settings", "frames"),
    [
        ({}, 12),
        ({"encoder": "sae", "window_us": 10_000}, 40),
        ({"encoder": "lif", "window_us": 10**6}, 1),
        ({"window_us": 596_000, "stride_us": 2000}, 3),
        ({"frames": 15}, 15),
    ],
)
def test_frames_follow_the_clips(settings, frames):
    model = LRCN(width=1 / 16, epochs=1, trim=False, **settings).fit(*swipes()[0])
    assert model.size_ == (frames, 32, 1 / 16)
    empty = spiking.Events([], [], [], [], 346, 260)
    assert model.predict_proba([empty]).sum() == pytest.approx(1)


def test_the_papers_size_has_no_note():
    model = C3D(width=1.0)
    model.plan_ = Plan()
    model.encoder_ = FrameEncoder("events", "frq", 50_000, None, 40, 80)
    assert model.notes() == []


def test_on_a_cpu_the_default_width_is_small_and_the_notes_say_so():
    model = C3D(epochs=1, device="cpu", frames=4).fit(*swipes()[0])
    assert model.plan_["width"].value == 0.125
    assert model.notes()[0].startswith("Not the paper's size: width 0.125")


def test_a_missing_modality_is_named():
    clips, labels = swipes()[0]
    with pytest.raises(SpikingError, match="has no depth frames"):
        C3D(**TINY, modality="depth").fit([clip.events() for clip in clips], labels)


@pytest.mark.parametrize("side", [1, 4, 7, 20])
def test_resizing_averages_by_area(side):
    frames = np.random.default_rng(0).integers(0, 256, (2, 3, 7, 13), np.uint8)
    fine = frames.repeat(side, 2).repeat(side, 3).reshape(2, 3, side, 7, side, 13)
    expected = fine.mean((3, 5)).transpose(2, 3, 0, 1)
    np.testing.assert_allclose(resized(frames, side), expected, atol=1e-3)


def test_depth_keeps_its_place_and_its_range():
    depth = np.full((1, 1, 8, 16), 4000, np.uint16)
    depth[..., :4, 8:], depth[..., 4:, :8] = 1000, 65_535
    sample = resized(depth, 8)
    corners = as_bytes(sample, white_level([sample]), 1)[::7, ::7, 0, 0]
    assert corners.tolist() == [[255, 64], [0, 255]]


def test_features_of_files_are_computed_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKING_CACHE", str(tmp_path))
    monkeypatch.setattr("spiking.data.cache.SPILL_SECONDS", 0)
    paths = [tmp_path / "left.bin", tmp_path / "right.bin"]
    for path, x in zip(paths, (1, 9), strict=True):
        write_bin(path, column(x))
    clips, calls, features = list(map(Recording, paths)), [], Backbone.__call__
    monkeypatch.setattr(Backbone, "__call__", lambda *given: calls.append(1) or features(*given))
    for seed, total in ((0, 2), (0, 2), (1, 4)):  # another seed is another random backbone
        CNN_LSTM(width=1 / 16, epochs=2, weights="random", seed=seed).fit(clips, ["left", "right"])
        assert len(calls) == total
