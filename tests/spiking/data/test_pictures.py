import subprocess
import sys

import imageio.v3 as imageio
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from spiking import Events, Recording, SpikingError, dataset
from spiking.io import write

RGB = np.arange(12, dtype=np.uint8)[:, None, None, None] * np.full((4, 6, 3), [20, 10, 5], np.uint8)
DEPTH = np.arange(12 * 24, dtype=np.uint16).reshape(12, 4, 6) * 200


def write_video(path, frames, given, stored):
    settings = {"pix_fmt_in": given, "pix_fmt_out": stored, "codec": "ffv1", "macro_block_size": 1}
    writer = imageio_ffmpeg.write_frames(str(path), (6, 4), **settings)
    writer.send(None)
    for frame in frames:
        writer.send(frame)
    writer.close()


@pytest.fixture(scope="module")
def paired(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paired")
    write(folder / "a.csv", Events([0, 1199], [0, 5], [0, 3], [0, 1]))
    write_video(folder / "rgb.mkv", RGB, "rgb24", "bgr0")
    write_video(folder / "depth.mkv", DEPTH, "gray16le", "gray16le")
    for name, frames in {"rgb": RGB, "depth": DEPTH}.items():
        (folder / name).mkdir()
        for number, frame in enumerate(frames):
            imageio.imwrite(folder / name / f"frame{number}.png", frame)
    rows = "a.csv,x,rgb.mkv,depth.mkv,\na.csv,y,rgb,depth,depth\n"
    (folder / "manifest.csv").write_text("path,label,rgb,depth_path,IR\n" + rows)
    return folder


@pytest.mark.parametrize("row", [0, 1])
def test_videos_and_folders_give_exact_frames(paired, row):
    recording = dataset(paired).recordings[row]
    np.testing.assert_array_equal(recording.frames("rgb"), RGB.transpose(0, 3, 1, 2), strict=True)
    np.testing.assert_array_equal(
        recording.frames("depth", 3), DEPTH[[2, 6, 10], None], strict=True
    )
    np.testing.assert_array_equal(recording.clips(400)[1].frames("depth")[:, 0], DEPTH[4:8])


def test_other_modalities_are_eight_bit_grey(paired):
    recording = dataset(paired).recordings[1]
    assert recording.modalities == ("rgb", "depth", "infrared")
    np.testing.assert_array_equal(recording.frames("infrared")[:, 0], DEPTH >> 8)
    grey = Recording(paired / "a.csv", frames={"grey": paired / "rgb"}).frames("grey")
    assert grey[10, 0, 0, 0] == round(0.299 * 200 + 0.587 * 100 + 0.114 * 50)


def test_generated_frames_are_cut_with_their_events():
    events = Events([0, 1199], [0, 0], [0, 0], [0, 1])
    recording = Recording.generated(events.events, name="a", frames={"depth": lambda _: DEPTH})
    np.testing.assert_array_equal(recording.clips(600)[1].frames("depth"), DEPTH[6:])


def test_missing_and_unreadable_frames(paired):
    recording = Recording(paired / "a.csv", frames={"rgb": paired / "a.csv", "depth": paired})
    for modality, message in {
        "rgb": "not a readable video",
        "depth": "no pictures",
        "infrared": "no infrared frames",
        "grey": "no grey frames",
        "gray": "Did you mean 'grey'",
    }.items():
        with pytest.raises(SpikingError, match=message):
            recording.frames(modality)


def test_a_video_of_varying_rate_gives_each_frame_once(paired):
    uneven = ["-vf", "setpts=N*N/8/TB", "-fps_mode", "passthrough", "-c:v", "ffv1"]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", "rgb.mkv", *uneven, "uneven.mov"]
    subprocess.run(command, cwd=paired, check=True, capture_output=True)
    frames = Recording(paired / "a.csv", frames={"rgb": paired / "uneven.mov"}).frames("rgb")
    np.testing.assert_array_equal(frames, RGB.transpose(0, 3, 1, 2))


def test_only_videos_need_the_video_extra(paired, tmp_path, monkeypatch):
    for module in ("imageio", "imageio.v3", "imageio_ffmpeg"):
        monkeypatch.setitem(sys.modules, module, None)
    Image.fromarray(RGB[5]).quantize().save(tmp_path / "palette.png")
    recording = Recording(paired / "a.csv", frames={"rgb": tmp_path, "depth": paired / "depth.mkv"})
    assert recording.frames("rgb")[0, :, 0, 0].tolist() == [100, 50, 25]
    with pytest.raises(SpikingError, match=r"pip install '\.\[video\]'"):
        recording.frames("depth")
