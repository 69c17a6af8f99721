"""Data sets that are filmed by the simulator whenever they are read, and never stored."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from spiking.data import Dataset, Recording
from spiking.errors import SpikingError
from spiking.simulate import Rig
from spiking.simulate.scenes import Take, find_scenes, labelled_scenes


def simulated(
    images: str | PathLike[str] | ArrayLike,
    labels: Sequence[object] | ArrayLike | None = None,
    *,
    rig: Rig | None = None,
    seed: int = 0,
    name: str | None = None,
) -> Dataset:
    """The set that `spiking simulate` would write, from a path or from `images` and `labels`."""
    if isinstance(images, str | PathLike):
        scenes, name = find_scenes(images), name or Path(images).resolve().stem
    else:
        name = name or "images"
        scenes = labelled_scenes(images, labels, name)
    rig = rig or Rig()
    folders = [scene.name.split("/")[:-1] for scene in scenes]
    if not all(folders):
        raise SpikingError(f"{images} has files outside class folders. Use a folder per class.")
    recordings = [
        Recording.generated(Take(scene, rig, seed).events, name=scene.name, sensor=rig.sensor)
        for scene in scenes
    ]
    return Dataset(recordings, [folder[-1] for folder in folders], name=name, simulated=True)
