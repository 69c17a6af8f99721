"""Filming a whole set of scenes into a folder of AEDAT 2.0 files."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from spiking.errors import SpikingError
from spiking.io.aedat2_writer import write_aedat2
from spiking.simulate.rig import Rig
from spiking.simulate.scenes import Scene, Take, find_scenes
from spiking.utils.files import PathLike, write_text
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

NOTES_NAME = ".simulation.json"
FORMAT_VERSION = 1


class Filmed(NamedTuple):
    """The recordings written in this run and their events, and those that were there before."""

    recordings: int
    events: int
    kept: int


def film_folder(
    images: PathLike, out: PathLike, *, rig: Rig | None = None, seed: int = 0
) -> Filmed:
    """Film each picture or video in `images` into `out`, laid out by class.

    A second call goes on where the first stopped, and adds new scenes. It refuses a folder whose
    recordings came from other settings or pictures, so one set never mixes the two.
    """
    rig, folder, scenes = rig or Rig(), Path(out), find_scenes(images)
    paths = {scene.name: folder / f"{scene.name}.aedat" for scene in scenes}
    settings = json.loads(json.dumps(asdict(rig))) | {"seed": seed}
    _claim(folder, scenes, settings, is_whole_set=len(scenes) > 1 or Path(images).is_dir())
    waiting = [scene for scene in scenes if not paths[scene.name].exists()]

    def film(scene: Scene) -> int:
        return write_aedat2(paths[scene.name], Take(scene, rig, seed), simulated=True)

    events = sum(track(parallel_map(film, waiting), "Filming", len(waiting)))
    return Filmed(len(waiting), events, len(scenes) - len(waiting))


def _claim(
    folder: Path, scenes: Sequence[Scene], settings: dict[str, Any], is_whole_set: bool
) -> None:
    """Note how the folder is made, after checking that what it holds was made the same way.

    Single files may be added one by one. A set's folder may hold nothing else, since a recording
    whose picture has moved to another class would stay behind under the wrong label.
    """
    fingerprints = {scene.name: scene.fingerprint() for scene in scenes}
    present = [
        path.relative_to(folder).with_suffix("").as_posix()
        for path in sorted(folder.rglob("[!.]*.aedat"))
    ]
    if present:
        earlier_settings, earlier_fingerprints = _read_notes(folder)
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
    notes = {"format_version": FORMAT_VERSION, "settings": settings, "scenes": fingerprints}
    write_text(folder / NOTES_NAME, json.dumps(notes, indent=1))


def _read_notes(folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        notes = json.loads((folder / NOTES_NAME).read_text())
        return dict(notes["settings"]), dict(notes["scenes"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SpikingError(
            f"{folder} already holds recordings, and no {NOTES_NAME} that says how they were "
            "made. Choose an empty folder."
        ) from error
