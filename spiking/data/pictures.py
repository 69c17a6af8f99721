"""A clip's other modalities: video files, folders of pictures, and a DAVIS's own frames."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from spiking.encoders import evenly_chosen
from spiking.errors import SpikingError, import_optional
from spiking.io import EventFile
from spiking.utils.files import is_hidden, reading_order

MODALITIES = ("grey", "rgb", "depth", "infrared")
MAX_FRAMES_BYTES = 2**33
_PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp"}
_CODED_MODES = {"P", "PA", "CMYK", "YCbCr"}  # Pillow modes whose values are not grey or RGB
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def stored_frames(
    source: str | Callable[[int | None], np.ndarray],
    modality: str,
    count: int | None,
    fraction: tuple[float, float],
) -> np.ndarray:
    """`count` frames from this `(start, end)` fraction of a video, folder or function."""
    if callable(source):
        if fraction == (0, 1):
            return source(count)
        frames = source(None)
        return frames[_frame_indices(len(frames), count, fraction)]
    try:
        if Path(source).is_dir():
            return _folder_frames(Path(source), modality, count, fraction)
        return _video_frames(source, modality, count, fraction)
    except SpikingError as error:
        raise SpikingError(f"{source}: {error}") from error


def camera_frames(
    file: EventFile, start_us: int | None, end_us: int | None, count: int | None
) -> np.ndarray:
    """The grey (APS) frames that the event camera itself took in this span."""
    with file.named_errors():
        times = np.array([time_us for time_us, _ in file.decoder.grey_frames()], np.int64)
        if not len(times):
            raise SpikingError("It holds no grey frames. Name some in a manifest's grey column.")
        first = 0 if start_us is None else int(times.searchsorted(start_us))
        end = len(times) if end_us is None else int(times.searchsorted(end_us))
        # A clip that falls between two pictures shows the earlier one.
        first, end = (first, end) if first < end else (max(first - 1, 0), max(first, 1))
        chosen = first + _frame_indices(end - first, count, (0, 1))
        pictures = (picture for _, picture in file.decoder.grey_frames())
        return _stack(_select(pictures, chosen), len(chosen), "grey")


def _frame_indices(total: int, count: int | None, fraction: tuple[float, float]) -> np.ndarray:
    first = min(max(math.floor(fraction[0] * total + 0.5), 0), total - 1)
    length = max(min(math.floor(fraction[1] * total + 0.5), total) - first, 1)
    return first + (np.arange(length) if count is None else evenly_chosen(length, count))


def _select(pictures: Iterable[np.ndarray], chosen: np.ndarray) -> Iterator[np.ndarray]:
    for repeats, picture in zip(np.bincount(chosen), pictures, strict=False):
        yield from [picture] * repeats


def _folder_frames(
    folder: Path, modality: str, count: int | None, fraction: tuple[float, float]
) -> np.ndarray:
    from PIL import Image

    def picture(path: Path) -> np.ndarray:
        try:
            with Image.open(path) as image:
                return np.asarray(image.convert("RGB") if image.mode in _CODED_MODES else image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise SpikingError(f"{path.name} is not a readable picture. Replace it.") from error

    listed = sorted(folder.iterdir(), key=lambda path: reading_order(path.stem))
    paths = [p for p in listed if p.suffix.lower() in _PICTURE_SUFFIXES and not is_hidden(p.name)]
    if not paths:
        raise SpikingError("The folder holds no pictures, such as .png or .jpg files.")
    chosen = _frame_indices(len(paths), count, fraction)
    return _stack((picture(paths[index]) for index in chosen), len(chosen), modality)


def _video_frames(
    path: str, modality: str, count: int | None, fraction: tuple[float, float]
) -> np.ndarray:
    ffmpeg = import_optional("imageio_ffmpeg", "video")
    if not Path(path).is_file():
        raise SpikingError("There is no such video or folder. Check the path.")
    try:
        with closing(ffmpeg.read_frames(path)) as probe:
            metadata = next(probe)
        total = ffmpeg.count_frames_and_secs(path)[0]
        is_16_bit = modality == "depth" and "16" in metadata["pix_fmt"]
        pixel_format, bits = ("gray16le", 16) if is_16_bit else ("rgb24", 24)
        width, height = metadata["size"]
        chosen = _frame_indices(total, count, fraction)
        # By default, ffmpeg repeats and drops frames to make their rate constant.
        options = {"bits_per_pixel": bits, "output_params": ["-fps_mode", "passthrough"]}
        with closing(ffmpeg.read_frames(path, pixel_format, **options)) as reader:
            next(reader)
            dtype = "<u2" if is_16_bit else "u1"
            pictures = (np.frombuffer(data, dtype).reshape(height, width, -1) for data in reader)
            return _stack(_select(pictures, chosen), len(chosen), modality)
    except (OSError, RuntimeError) as error:
        raise SpikingError("This is not a readable video. Copy or convert it again.") from error


def _stack(pictures: Iterable[np.ndarray], count: int, modality: str) -> np.ndarray:
    frames, filled = np.empty(0), 0
    for picture in pictures:
        frame = _as_modality(np.atleast_3d(picture), modality)
        if not filled:
            if count * frame.nbytes > MAX_FRAMES_BYTES:
                raise SpikingError(
                    f"{count:,} frames would take more than {MAX_FRAMES_BYTES >> 30} GiB. "
                    "Ask for fewer, with count."
                )
            frames = np.empty((count, *frame.shape), frame.dtype)
        if frame.shape != frames.shape[1:]:
            raise SpikingError("The pictures differ in size. Use those of one camera.")
        frames[filled] = frame
        filled += 1
    if filled < count:
        raise SpikingError("It ends before its last frame. Copy it again.")
    return frames


def _as_modality(picture: np.ndarray, modality: str) -> np.ndarray:
    """Convert `(height, width, channel)` to the modality's dtype and `(channel, height, width)`."""
    if picture.dtype.kind not in "ui" or (picture.itemsize > 2 and picture.max() >> 16):
        raise SpikingError(f"The pictures are {picture.dtype}. Save them with 8 or 16 bits.")
    picture = picture[..., :3] if picture.shape[2] >= 3 else picture[..., :1]  # without alpha
    if modality != "rgb" and picture.shape[2] == 3:
        picture = np.rint(picture @ _LUMA).astype(picture.dtype)[..., None]
    elif modality == "rgb" and picture.shape[2] == 1:
        picture = picture.repeat(3, axis=2)
    if modality != "depth" and picture.itemsize > 1:
        picture = picture >> 8
    return picture.transpose(2, 0, 1).astype(np.uint16 if modality == "depth" else np.uint8)
