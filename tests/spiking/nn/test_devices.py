"""With mocks in place of a GPU. The errors are those that torch and Triton raise."""

import pytest
import torch

import spiking
from spiking import nn
from spiking.nn import backends, devices


@pytest.fixture(autouse=True)
def fresh_probes(monkeypatch):
    for name in ("_runs_torch_kernels", "triton_is_usable"):
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_gpu_that_torch_has_no_kernels_for_is_not_usable(monkeypatch):
    error = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    monkeypatch.setattr(torch, "ones", raising(error))
    with pytest.warns(UserWarning, match="no kernel image"):
        assert not nn.cuda_is_usable()
        assert spiking.model("cnn").torch_device == torch.device("cpu")


def test_a_models_device_names_the_current_gpu_for_other_threads(monkeypatch):
    monkeypatch.setattr(devices, "_runs_torch_kernels", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    assert spiking.model("cnn").torch_device == torch.device("cuda:3")
    assert spiking.model("cnn", device="cpu").torch_device == torch.device("cpu")


@pytest.mark.parametrize(
    "ones",
    [lambda *_, **__: torch.tensor(1), raising(torch.OutOfMemoryError("CUDA out of memory"))],
)
def test_a_working_gpu_is_usable_even_when_it_is_full(monkeypatch, ones):
    monkeypatch.setattr(torch, "ones", ones)
    assert nn.cuda_is_usable()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert not nn.cuda_is_usable()


def test_layers_run_in_plain_torch_where_triton_cannot_compile(monkeypatch):
    norm = pytest.importorskip("spiking.nn.gpu.norm")
    device = torch.device("cuda" if torch.cuda.device_count() else "cpu")
    assert devices.triton_is_usable(device)
    failure = raising(RuntimeError("Failed to find C compiler."))
    monkeypatch.setattr(norm, "mean_and_variance", failure)
    monkeypatch.setattr(backends, "_run_in_triton", failure)
    monkeypatch.setattr(backends, "_uses_triton", lambda x: devices.triton_is_usable(x.device))
    with pytest.warns(UserWarning, match="Failed to find C compiler"):
        spikes, _ = nn.LIF().to(device)(torch.full((1, 4, 1), 0.6, device=device))
    assert spikes.flatten().tolist() == [0, 0, 1, 0]
