"""Rasters of 1-D sensors, wrong suffixes and full disks."""

import sys
from base64 import b64decode
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from spiking import write_report
from spiking.analysis.pictures import raster_counts
from spiking.data import Dataset
from spiking.errors import SpikingError
from spiking.evaluate import compare
from spiking.evaluate.survey import survey
from spiking.events import Events, Sensor
from spiking.report import Page, data_figures, film
from tests.tiny import Tiny, column


def chirp(channels, is_column=False):
    """One ON event per channel, rising through the channels over one second."""
    t, line, zeros = np.arange(channels) * 10**6 // channels, np.arange(channels), [0] * channels
    x, y, size = (zeros, line, (1, channels)) if is_column else (line, zeros, (channels, 1))
    return Events(t, x, y, [1] * channels, *size, end_us=10**6)


def orange(image):
    """The rows and columns of the ON pixels."""
    red, _, blue = np.asarray(image.convert("RGB")).astype(int).transpose(2, 0, 1)
    return np.nonzero(red - blue > 40)


def test_a_raster_by_hand():
    events = Events([10, 10, 15, 29], [0, 0, 2, 1], [0] * 4, [1, 1, 0, 1], 3, 1)
    off, on = raster_counts([events], events.sensor, (10, 30), 4, 64).tolist()
    assert off == [[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert on == [[0, 0, 0, 0], [0, 0, 0, 1], [2, 0, 0, 0]]


@given(st.integers(1, 8192), st.integers(1, 99), st.integers(1, 99), st.integers(0, 10**6))
def test_a_raster_keeps_every_event_in_any_chunks(channels, bins, rows, cut_us):
    events, layout = chirp(channels), (Sensor(channels, 1), (0, 10**6), bins, rows)
    counts = raster_counts([events.between(0, cut_us), events.between(cut_us, 10**6)], *layout)
    assert counts.sum() == channels
    assert np.array_equal(counts, raster_counts([events], *layout))


@pytest.mark.parametrize("clip", [chirp(12), chirp(700), chirp(700, is_column=True)], ids=repr)
def test_a_chirp_rises_to_the_right_in_every_picture(clip, tmp_path):
    surveyed = survey(Dataset([clip], ["up"]))
    film.write_sheet(clip, tmp_path / "sheet.png")
    film.write_mosaic(surveyed, tmp_path / "mosaic.png")
    film.write_film(clip, tmp_path / "film.gif", 40_000)
    mosaic = data_figures.mosaic(surveyed)
    images = [Image.open(BytesIO(b64decode(mosaic.samples["up"][0].split(",")[1])))]
    images += [Image.open(tmp_path / name) for name in ("sheet.png", "mosaic.png")]
    images.append(ImageSequence.all_frames(Image.open(tmp_path / "film.gif"))[-1])
    for image in images:
        assert np.corrcoef(*orange(image))[0, 1] < -0.98
    assert "raster" in mosaic.caption


@pytest.mark.parametrize("name", ["x.pdf", "x.PNG", "x.json", "x.md"])
def test_a_suffix_that_is_not_written_is_refused(class_folders, tmp_path, name):
    path, results = tmp_path / name, compare(class_folders, {"tiny": Tiny()}, costs=False)
    for write in (
        lambda: write_report(results, path),
        lambda: Page("Title").write(path),
        lambda: compare(class_folders, {"tiny": Tiny()}, out=path),
        lambda: film.write_film(column(1), path),
        lambda: film.write_sheet(column(1), path.with_suffix(".gif")),
    ):
        with pytest.raises(SpikingError, match=r"x\."):
            write()
    assert not list(tmp_path.glob("x.*"))


@contextmanager
def disk_full_after(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", [".mp4", ".gif", ".png", ".jpg", ".pdf"])
def test_a_full_disk_keeps_the_good_file(tmp_path, suffix):
    if suffix == ".mp4":
        pytest.importorskip("imageio_ffmpeg")
    write = film.write_film if suffix in film.FILM_SUFFIXES else film.write_sheet
    write(column(1), path := tmp_path / f"clip{suffix}", 5000)
    good = path.read_bytes()
    for size in (len(good) // 2, len(good) - 30):
        with pytest.raises(SpikingError, match="Cannot write"), disk_full_after(size):
            write(column(1), path, 5000)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (good, [path])


def test_a_trained_model_that_the_disk_cannot_take_is_an_error(tmp_path):
    data = Dataset([column(x, seed=x, width=8000) for x in range(4)], list("aabb"))
    with pytest.raises(SpikingError, match=r"Cannot write .*tiny\.safetensors"):  # noqa: SIM117
        with disk_full_after(100_000):
            compare(data, {"tiny": Tiny()}, out=tmp_path, costs=False)


def test_an_mp4_has_every_frame(tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    film.write_film(Events([0, 9999], [0, 386], [0, 4], [0, 1], 387, 5), tmp_path / "a.mp4", 1000)
    assert ffmpeg.count_frames_and_secs(tmp_path / "a.mp4")[0] == 10


def test_only_an_mp4_needs_the_video_extra(tmp_path, monkeypatch):
    for name in ("imageio", "imageio_ffmpeg"):
        monkeypatch.setitem(sys.modules, name, None)
    film.write_film(column(1), tmp_path / "a.gif")
    with pytest.raises(SpikingError, match=r"\[video\]"):
        film.write_film(column(1), tmp_path / "a.mp4")
    assert [path.name for path in tmp_path.iterdir()] == ["a.gif"]
