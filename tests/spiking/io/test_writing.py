"""What we write, as other libraries read it, and their containers as we take them."""

import subprocess
import sys

import aedat
import h5py
import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from benchmarks.event_files import moving_ring
from spiking import Events, Recording, SpikingError, encode, read
from spiking.cli.convert import convert
from spiking.io import as_array, as_clip, write

THREE = Events([10, 2**40, 2**40], [2, 0, 1], [0, 1, 1], [1, 0, 1], 3, 2)
MANY = moving_ring(25_000, 346, 260, 1)


def with_h5py(path):
    with h5py.File(path) as file:
        return {name: column[:] for name, column in file["events"].items()}


def with_aedat(path):
    return np.concatenate([packet["events"] for packet in aedat.Decoder(path)])


def with_dv(path):
    recording = pytest.importorskip("dv_processing").io.MonoCameraRecording(str(path))
    return recording.getEventsTimeRange(0, recording.getTimeRange()[1] + 1)


@pytest.mark.parametrize("events", [THREE, MANY])
@pytest.mark.parametrize(
    ("suffix", "reader"),
    [(".h5", with_h5py), (".csv", pd.read_csv), (".aedat4", with_aedat), (".aedat4", with_dv)],
)
def test_an_independent_reader_gets_the_same_events(tmp_path, events, suffix, reader):
    assert write(path := tmp_path / f"a{suffix}", events) == len(events)
    assert as_clip(reader(path), events.sensor[:2]) == events


@pytest.mark.parametrize("suffix", [".h5", ".aedat4", ".aedat"])
def test_size_and_the_simulated_mark_survive_conversion(tmp_path, suffix):
    write(tmp_path / "a.h5", MANY, simulated=True)
    write(path := tmp_path / f"b{suffix}", Recording(tmp_path / "a.h5"))
    assert Recording(path).simulated
    assert read(path) == MANY


@pytest.mark.parametrize("suffix", [".h5", ".csv", ".aedat4", ".aedat"])
def test_no_events_round_trip(tmp_path, suffix):
    write(path := tmp_path / f"a{suffix}", Events([], [], [], [], 3, 2))
    assert read(path, (3, 2)) == Events([], [], [], [], 3, 2)


def test_foreign_containers_encode_as_ours_do():
    for container in as_array(MANY), pd.DataFrame(as_array(MANY)):
        np.testing.assert_array_equal(
            encode(container, "sae", size=(346, 260)), encode(MANY, "sae")
        )
    with pytest.raises(SpikingError, match="not str"):
        encode("clip.aedat", "sae")


def test_convert_cuts_and_never_loses_a_file(tmp_path):
    app = typer.Typer()
    app.command()(convert)
    source, target = tmp_path / "a.aedat4", tmp_path / "b.h5"

    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    write(source, MANY)
    assert run(source, target, "--start-us", 500_000, "--end-us", 600_000).exit_code == 0
    assert "--force" in str(run(source, target).exception)
    assert "itself" in str(run(source, source, "--force").exception)
    assert ".aedat4" in str(run(source, tmp_path / "b.xyz").exception)
    source.write_bytes(source.read_bytes()[:-500])
    assert "--salvage" in str(run(source, target, "--force").exception)
    assert read(target) == MANY.between(500_000, 600_000)
    assert sorted(tmp_path.iterdir()) == [source, target]


@pytest.mark.parametrize("count", [4000, 70_000, 600_000])
def test_our_hdf5_is_near_the_size_of_its_content(tmp_path, count):
    write(tmp_path / "a.aedat", events := moving_ring(count, 346, 260, 1))
    write(path := tmp_path / "a.h5", Recording(tmp_path / "a.aedat"))
    assert path.stat().st_size < 13 * count * 1.13 + 15_000
    assert read(path) == events


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on file size")
def test_a_full_disk_is_an_error_and_keeps_the_old_file(tmp_path):
    write(path := tmp_path / "a.h5", THREE)
    write(source := tmp_path / "a.aedat", MANY)
    code = """
import resource, sys, spiking
events = spiking.read(sys.argv[1])
spiking.write(sys.argv[1] + ".h5", events)
for limit in 0, 2000, 100_000, 330_000:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        spiking.write(sys.argv[2], events)
    except spiking.SpikingError as error:
        print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", code, source, path], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, done.stdout.count("Cannot write")) == (0, "", 4)
    assert read(path) == THREE
    assert len(list(tmp_path.iterdir())) == 3
