"""Data sets that are simulated whenever they are read, and never stored."""

from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from spiking.data.datasets import Dataset, split_of
from spiking.data.recording import Recording
from spiking.errors import SpikingError
from spiking.simulate import Rig
from spiking.simulate.scenes import SimulatedClip, find_scenes, labelled_scenes


def simulated(
    images: str | PathLike[str] | ArrayLike,
    labels: ArrayLike | None = None,
    *,
    rig: Rig | None = None,
    seed: int = 0,
    name: str | None = None,
) -> Dataset:
    """The data set that `spiking simulate` would write, without writing it.

    Parameters
    ----------
    images : path, or array of shape (image, height, width) or (image, height, width, 3)
        A path is a folder of class folders, or an `.npz` with `images` and `labels`.
    labels : array-like of shape (image,), optional
        Required if `images` is an array.
    rig : Rig, optional
        By default, the CIFAR10-DVS rig.
    seed : int, default 0
    name : str, optional

    Returns
    -------
    Dataset
    """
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
        Recording.generated(
            SimulatedClip(scene, rig, seed).events, name=prefix + scene.name, sensor=rig.sensor
        )
        for scene in scenes
    ]
    classes = [names[is_split] for names in folders]
    splits = [str(split_of(names[0])) for names in folders] if is_split else None
    return Dataset(recordings, classes, splits=splits, name=name, simulated=True)
