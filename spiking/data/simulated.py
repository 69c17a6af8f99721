"""Data sets that are filmed by the simulator whenever they are read, and never stored."""

from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from spiking.data.datasets import Dataset, split_of
from spiking.data.recording import Recording
from spiking.errors import SpikingError
from spiking.simulate import Rig
from spiking.simulate.scenes import Take, find_scenes, labelled_scenes


def simulated(
    images: str | PathLike[str] | ArrayLike,
    labels: ArrayLike | None = None,
    *,
    rig: Rig | None = None,
    seed: int = 0,
    name: str | None = None,
) -> Dataset:
    """The set that `spiking simulate` would write, from a path or from `images` and `labels`."""
    if isinstance(images, str | PathLike):
        scenes, origin = find_scenes(images), Path(images).resolve()
        name, prefix = name or origin.stem, f"{origin}/"
    elif labels is None:
        raise SpikingError("Images in an array need labels, one for each.")
    else:
        name, prefix = name or "images", ""
        scenes = labelled_scenes(images, labels, name)
    rig = rig or Rig()
    folders = [scene.name.split("/")[:-1] for scene in scenes]
    if not all(folders):
        raise SpikingError(f"{name} has files outside class folders. Use a folder per class.")
    is_split = all(len(names) > 1 and split_of(names[0]) for names in folders)
    recordings = [
        Recording.generated(Take(one, rig, seed).events, name=prefix + one.name, sensor=rig.sensor)
        for one in scenes
    ]
    classes = [names[is_split] for names in folders]
    splits = [str(split_of(names[0])) for names in folders] if is_split else None
    return Dataset(recordings, classes, splits=splits, name=name, simulated=True)
