"""Our HDF5 must open in every later release. Mend the code, never the file."""

import gzip
from pathlib import Path

import h5py
import pytest

from spiking import Events, Recording, SpikingError, read
from spiking.io.hdf5 import FORMAT_VERSION


def unpacked(version, folder):
    packed = Path(__file__).with_name(f"version-{version}.h5.gz")
    (folder / "kept.h5").write_bytes(gzip.decompress(packed.read_bytes()))
    return folder / "kept.h5"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_every_version_opens_whole(version, tmp_path):
    t = [5_000_000_000, 5_000_000_000, 5_000_000_007]
    span = {"start_us": 4_999_999_990, "end_us": 5_000_000_100}
    recording = Recording(unpacked(version, tmp_path))
    assert recording.events() == Events(t, [345, 0, 2], [0, 259, 1], [1, 0, 1], 346, 260, **span)
    assert recording.simulated


def test_a_file_from_a_later_release_is_refused(tmp_path):
    with h5py.File(path := unpacked(1, tmp_path), "r+") as file:
        file.attrs["spiking_format"] = FORMAT_VERSION + 1
    with pytest.raises(SpikingError, match="Upgrade"):
        read(path)
