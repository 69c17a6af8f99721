"""Simulating a set of pictures or videos into a folder of AEDAT 2.0 files."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from spiking.errors import SpikingError
from spiking.io import write
from spiking.simulate.rig import Rig
from spiking.simulate.scenes import Scene, SimulatedClip, find_scenes
from spiking.utils.files import PathLike, write_text
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

METADATA_NAME = ".simulation.json"
FORMAT_VERSION = 1


class SimulationSummary(NamedTuple):
    """The numbers of recordings and events written, and of recordings that already existed."""

    recordings: int
    events: int
    kept: int


def film_folder(
    images: PathLike, out: PathLike, *, rig: Rig | None = None, seed: int = 0
) -> SimulationSummary:
    """Simulate a recording of each picture or video, and write them in class folders.

    A second call resumes, and adds new inputs. A folder that holds recordings made with other
    settings or from other pictures is refused.

    Parameters
    ----------
    images : path
        A folder of class folders, an `.npz` with `images` and `labels`, or one picture or video.
    out : path
        The output folder.
    rig : Rig, optional
        By default, the CIFAR10-DVS rig.
    seed : int, default 0

    Returns
    -------
    SimulationSummary
        The counts `recordings` and `events` (written now) and `kept` (already present).
    """
    rig, folder, scenes = rig or Rig(), Path(out), find_scenes(images)
    paths = {scene.name: folder / f"{scene.name}.aedat" for scene in scenes}
    settings = json.loads(json.dumps(asdict(rig))) | {"seed": seed}
    _update_metadata(
        folder, scenes, settings, is_whole_set=len(scenes) > 1 or Path(images).is_dir()
    )
    missing = [scene for scene in scenes if not paths[scene.name].exists()]

    def film(scene: Scene) -> int:
        return write(paths[scene.name], SimulatedClip(scene, rig, seed), simulated=True)

    events = sum(track(parallel_map(film, missing), "Simulating", len(missing)))
    return SimulationSummary(len(missing), events, len(scenes) - len(missing))


def _update_metadata(
    folder: Path, scenes: Sequence[Scene], settings: dict[str, Any], is_whole_set: bool
) -> None:
    """Check that the folder's recordings match these settings and scenes, then store both.

    Single files may be added one by one. A whole set's folder may hold nothing else, since a
    recording whose picture has moved to another class would remain under the wrong label.
    """
    fingerprints = {scene.name: scene.fingerprint() for scene in scenes}
    present = [
        path.relative_to(folder).with_suffix("").as_posix()
        for path in sorted(folder.rglob("[!.]*.aedat"))
    ]
    if present:
        earlier_settings, earlier_fingerprints = _read_metadata(folder)
        if changed := [name for name in settings if earlier_settings.get(name) != settings[name]]:
            raise SpikingError(
                f"{folder} was simulated with other settings ({', '.join(changed)}). "
                "Use the same ones, or choose another folder."
            )
        if not is_whole_set:
            fingerprints = earlier_fingerprints | fingerprints
        for name in present:
            if name not in fingerprints or earlier_fingerprints.get(name) != fingerprints[name]:
                raise SpikingError(
                    f"{folder / name}.aedat is not from these pictures as they are now. "
                    "Choose another folder, or delete that file if it is out of date."
                )
    metadata = {"format_version": FORMAT_VERSION, "settings": settings, "scenes": fingerprints}
    write_text(folder / METADATA_NAME, json.dumps(metadata, indent=1))


def _read_metadata(folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        metadata = json.loads((folder / METADATA_NAME).read_text())
        return dict(metadata["settings"]), dict(metadata["scenes"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SpikingError(
            f"{folder} already holds recordings, and no {METADATA_NAME} that says how they were "
            "made. Choose an empty folder."
        ) from error
