"""Finding and reading the simulator's input pictures and videos."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from spiking.simulate.rig import Rig
from spiking.simulate.video import VIDEO_SUFFIXES, film_video
from spiking.utils.files import PathLike, files_under
from spiking.utils.hashing import file_sha256

PICTURE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
# Pillow may not read all of these, but such a picture must be refused, not skipped.
PICTURE_SUFFIXES |= {".avif", ".heic", ".heif", ".jfif", ".jp2", ".webp"}
_SUFFIXES = PICTURE_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True, eq=False)
class Scene:
    """One picture or video. `name` is its relative path, such as `cat/cifar10_cat_0`."""

    name: str
    source: np.ndarray | Path = field(repr=False)

    def fingerprint(self) -> str:
        """A digest that changes when the picture or video does."""
        if not isinstance(self.source, Path):
            return sha256(self.source.tobytes()).hexdigest()[:16]
        try:
            return file_sha256(self.source)[:16]
        except OSError as error:
            raise SpikingError(
                f"Cannot read {self.source}: {error.strerror}. Replace it, or remove it."
            ) from error


@dataclass(frozen=True, eq=False)
class SimulatedClip:
    """A clip that is simulated whenever it is read, with the same result each time.

    The noise depends only on `seed` and the scene's name, not on the rest of the set.
    """

    scene: Scene
    rig: Rig
    seed: int = 0

    @property
    def sensor(self) -> Sensor:
        return self.rig.sensor

    def events(self) -> Events:
        return Events.join(self.chunks())

    def chunks(self) -> Iterator[Events]:
        source, seed = self.scene.source, (self.seed, *self.scene.name.encode())
        if not isinstance(source, Path):
            yield self.rig.record(source, seed=seed)
        elif is_video(source):
            yield from film_video(source, self.rig.size, self.rig.dvs, seed=seed)
        else:
            yield self.rig.record(read_picture(source), seed=seed)


def find_scenes(source: PathLike) -> list[Scene]:
    """The scenes in a folder tree, an `.npz` with `images` and `labels`, or a single file."""
    path = Path(source)
    if not path.exists():
        raise SpikingError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() == ".npz":
        return _npz_scenes(path)
    root, found = path.parent, [PurePosixPath(path.name)]
    if path.is_dir():
        root, found = path, [PurePosixPath(*names) for names, _ in files_under(str(path))]
    names = [name for name in found if name.suffix.lower() in _SUFFIXES]
    if not names:
        raise SpikingError(
            f"{path} holds no pictures or videos. Give a folder with a folder per class, an .npz "
            f"with images and labels, or one of: {' '.join(sorted(_SUFFIXES))}."
        )
    stems = {name: str(name.with_suffix("")) for name in names}
    uses = Counter(map(str.lower, stems.values()))
    # Files that differ only in their suffix keep it.
    return [
        Scene(stem if uses[stem.lower()] == 1 else str(name), root / name)
        for name, stem in stems.items()
    ]


def labelled_scenes(images: ArrayLike, labels: ArrayLike, prefix: str) -> list[Scene]:
    """Scenes named `<class>/<prefix>_<class>_<number>`, as CIFAR10-DVS names its files."""
    pictures, names = _as_pictures(np.asarray(images)), _folder_names(np.asarray(labels))
    if len(names) != len(pictures):
        raise SpikingError(f"There are {len(pictures)} images but {len(names)} labels.")
    seen: Counter[str] = Counter()
    scenes = []
    for picture, label in zip(pictures, names, strict=True):
        scenes.append(Scene(f"{label}/{prefix}_{label}_{seen[label]}", picture))
        seen[label] += 1
    return scenes


def _npz_scenes(path: Path) -> list[Scene]:
    try:
        with path.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file)
            if missing := {"images", "labels"} - set(arrays):
                raise SpikingError(
                    f"It has no {' or '.join(sorted(missing))}, only: {', '.join(arrays)}."
                )
            labels = arrays["labels"]
            if "class_names" in arrays and labels.dtype.kind in "iu":
                labels = _class_labels(labels, arrays["class_names"])
            prefix = re.split(r"[\W_]+", path.stem)[0] or "images"
            return labelled_scenes(arrays["images"], labels, prefix)
    except (OSError, ValueError, BadZipFile) as error:
        raise SpikingError(
            f"Cannot use {path}: {str(error).rstrip('.')}. "
            "Save it with numpy.savez(path, images=..., labels=...)."
        ) from error


def _class_labels(labels: np.ndarray, class_names: np.ndarray) -> np.ndarray:
    if labels.size and not 0 <= labels.min() <= labels.max() < len(class_names):
        raise SpikingError(f"The labels must be 0 to {len(class_names) - 1} to match class_names.")
    return class_names[labels]


def _folder_names(labels: np.ndarray) -> list[str]:
    if labels.ndim == 0 or labels.size != len(labels):
        raise SpikingError(f"The labels must be one column, not of shape {labels.shape}.")
    if labels.dtype.kind == "f" and (labels == np.rint(labels)).all():
        labels = labels.astype(np.int64)
    names = labels.ravel().astype(str).tolist()
    for name in set(names):
        if not re.fullmatch(r'[^.\\/:*?"<>|\x00-\x1f][^\\/:*?"<>|\x00-\x1f]{0,99}', name):
            raise SpikingError(f"The label {name!r} cannot name a folder. Rename that class.")
    return names


def _as_pictures(images: np.ndarray) -> np.ndarray:
    """Convert values in 0 to 255, or 0 to 1, to uint8 grey or RGB pictures."""
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] not in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    if images.ndim == 4 and images.shape[3] == 1:
        images = images[..., 0]
    is_numeric = images.dtype.kind in "biuf" and images.size
    if not is_numeric or images.ndim < 3 or images.shape[3:] not in ((), (3,)):
        raise SpikingError(
            "The images must be numbers of shape (image, height, width) or "
            f"(image, height, width, 3), not {images.dtype} of shape {images.shape}."
        )
    if images.dtype == np.uint8 and images.max() > 1:
        return images
    low, high = images.min(), images.max()
    if not 0 <= low <= high <= 255:
        raise SpikingError(f"The images must hold 0 to 255, or 0 to 1, not {low} to {high}.")
    return np.rint(images * (255.0 if high <= 1 else 1.0)).astype(np.uint8)


def is_video(path: Path) -> bool:
    if path.suffix.lower() != ".gif":
        return path.suffix.lower() in VIDEO_SUFFIXES
    with suppress(OSError), Image.open(path) as image:
        return bool(getattr(image, "is_animated", False))
    return False


def read_picture(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
                return (np.asarray(image) >> 8).astype(np.uint8)
            if image.mode == "F":
                return _as_pictures(np.asarray(image)[None])[0]
            white = Image.new("RGBA", image.size, "white")
            return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SpikingError(
            f"Cannot read the picture {path}: {error}. Save it as PNG, or remove it."
        ) from error
