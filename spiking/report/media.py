"""Writing image and video files, so that a failed write never replaces a good file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from subprocess import PIPE, Popen

from matplotlib import figure
from PIL import Image

from spiking.errors import SpikingError, import_optional
from spiking.utils.files import replacing

_FRAME_RATE = 25


def check_suffix(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise SpikingError(f"Cannot write {path}. Use one of the suffixes {', '.join(suffixes)}.")


def write_figure(canvas: figure.Figure, path: Path) -> None:
    _write_buffered(path, partial(canvas.savefig, format=path.suffix[1:].lower(), dpi=140))


def write_gif(frames: Iterator[Image.Image], path: Path) -> None:
    save = partial(next(frames).save, format="GIF", save_all=True, append_images=frames)
    _write_buffered(path, partial(save, duration=1000 // _FRAME_RATE, loop=0))


def write_mp4(frames: Iterator[Image.Image], path: Path) -> None:
    """Run FFmpeg directly, since imageio's writer ignores its exit status."""
    first = next(frames)
    command = [import_optional("imageio_ffmpeg", "video").get_ffmpeg_exe(), "-v", "error"]
    command += f"-xerror -f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height}".split()
    command += ["-r", str(_FRAME_RATE), "-i", "-"]
    command += ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"]  # even sides
    with replacing(path) as draft:
        with Popen([*command, f"file:{draft}"], stdin=PIPE, stderr=PIPE) as ffmpeg:
            assert ffmpeg.stdin is not None
            with suppress(BrokenPipeError):
                for frame in chain([first], frames):
                    ffmpeg.stdin.write(frame.tobytes())
            errors = ffmpeg.communicate()[1].decode(errors="replace").splitlines()
        if ffmpeg.returncode:
            cause = errors[-1] if errors else "the disk may be full"
            raise OSError(f"FFmpeg stopped with status {ffmpeg.returncode} ({cause})")


def _write_buffered(path: Path, save: Callable[[BytesIO], object]) -> None:
    """Encode in memory first, since Pillow ignores a short write to a full disk."""
    save(content := BytesIO())
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())
