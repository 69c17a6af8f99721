"""Against the real Lava, through lava-dl's loader."""

import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import spiking
from hw.loihi.conversion import convert
from hw.loihi.environment import NoPython, lava_python
from hw.loihi.lava import run_lava
from hw.loihi.quantisation import quantise
from hw.loihi.simulator import Simulator
from spiking.errors import SpikingError
from spiking.nn import Network
from spiking.nn.encoder import SteppedLIFEncoder

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc and /dev/shm")


def assert_agree(network, windows):
    ours = Simulator(network).run(windows)
    for activity, theirs in zip(ours, run_lava(network, windows).spikes, strict=True):
        assert 0 < theirs.mean() < 1
        np.testing.assert_array_equal(activity.spikes, theirs)
    return ours


def assert_model_agrees(model, clips):
    converted = convert(model)
    assert_agree(converted.network, np.concatenate([converted.inputs(clip) for clip in clips]))
    return converted.network


@pytest.mark.parametrize(("seed", "convolutions", "loud"), [(0, 2, 0), (1, 2, 1), (2, 0, 1)])
def test_random_networks(lava, random_chip, seed, convolutions, loud):
    first = assert_agree(*random_chip(seed, convolutions=convolutions, loud=loud))[0]
    assert bool(first.overflows) == bool(first.saturations) == loud


def test_snn_on_nmnist(lava, real_data):
    data = spiking.dataset(real_data / "nmnist" / "Test")
    model = spiking.model("snn", epochs=3).fit(data.recordings, data.labels)
    assert_model_agrees(model, data.recordings[::50])


def test_snn_on_all_128x128_pixels(lava, real_data):
    paths = [real_data / "dvs128_objects" / "take_a" / f"{name}.aedat" for name in ("box", "mug")]
    clips = [clip for path in paths for clip in spiking.Recording(path).clips(200_000)[20:28]]
    model = spiking.model("snn", epochs=2, side=128, channels=(4, 8, 8))
    model.fit(clips, ["box"] * 8 + ["mug"] * 8)
    assert assert_model_agrees(model, clips[::8]).input_shape == (2, 128, 128)


def test_tempotrons_on_nmnist(lava, real_data):
    data = spiking.dataset(real_data / "nmnist" / "Test")
    model = spiking.model("sfnn").fit(data.recordings, data.labels)
    assert assert_model_agrees(model, data.recordings[::50]).input_shape == (12_000,)


def test_the_stepped_encoder_in_several_runs(lava, monkeypatch):
    network = Network.from_module(SteppedLIFEncoder(10_000), (2, 6, 9), 10_000, 12)
    monkeypatch.setattr("hw.loihi.lava._VALUES_PER_RUN", 2 * 16 * 108)
    assert_agree(quantise(network), np.random.default_rng(0).poisson(0.2, (3, 12, 2, 6, 9)))


def processes_using(folder):
    """Each process whose temporary folder this is, with the shared memory that it has mapped."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder).encode() in (process / "cmdline").read_bytes():
                words = (process / "maps").read_text().split()
                found[process] = {Path(word) for word in words if word.startswith("/dev/shm/psm")}
    return found


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


@on_linux
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_caller_leaves_no_process_or_shared_memory(lava, random_chip, tmp_path, ending):
    network, windows = random_chip(0)
    task = tmp_path / "task"
    task.write_bytes(pickle.dumps((run_lava, network, np.uint8(windows).repeat(1000, axis=0))))
    code = (
        "import pickle, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "run, *arguments = pickle.load(sys.stdin.buffer); run(*arguments)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with task.open("rb") as given:
        caller = subprocess.Popen([sys.executable, "-c", code], stdin=given, env=environment)
    try:
        wait_for(lambda: len(processes_using(tmp_path)) > 10)
        segments = set().union(*processes_using(tmp_path).values())
    finally:
        caller.send_signal(ending)
        caller.wait()
    assert segments
    if ending == signal.SIGKILL:
        wait_for(lambda: not processes_using(tmp_path) and not any(map(Path.exists, segments)))
    else:
        assert not processes_using(tmp_path)
        assert not any(map(Path.exists, segments))
        assert not list(tmp_path.glob("spiking-lava-*"))


@on_linux
def test_the_time_limit(lava, random_chip, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    network, windows = random_chip(0)
    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    with pytest.raises(SpikingError, match=r"stopped after 2 s.*--lava-clips"):
        run_lava(network, np.uint8(windows).repeat(1000, axis=0), time_limit_s=2)
    assert not processes_using(tmp_path)
    assert not list(tmp_path.iterdir())
    assert len(os.listdir("/proc/self/fd")) == descriptors  # noqa: PTH208


def test_an_error_in_lava_is_passed_on(lava, random_chip, monkeypatch):
    monkeypatch.setattr("hw.loihi.lava.write_netx", lambda _, path: path.write_text("damaged"))
    with pytest.raises(SpikingError, match=r"(?s)Lava failed.*signature"):
        run_lava(*random_chip(0))


def test_a_layer_that_the_loader_would_crash_on_is_refused(lava, random_chip):
    network, windows = random_chip(0)
    *others, last = network.layers
    silent = replace(last, synapses=replace(last.synapses, weight=last.synapses.weight * 0))
    with pytest.raises(SpikingError, match="Every weight of the layer 'layer3' is zero"):
        run_lava(replace(network, layers=(*others, silent)), windows)


def test_without_python_310(tmp_path, monkeypatch):
    for name in ("PATH", "HOME", "PYENV_ROOT", "SPIKING_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("SPIKING_LAVA_PYTHON", raising=False)
    with pytest.raises(NoPython, match="uv python install"):
        lava_python()
    with pytest.raises(SpikingError, match="is not one"):
        lava_python(sys.executable)
