"""The CIFAR10-DVS rig with a real screen: a page moves each picture while the camera records."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path, PurePosixPath
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

from hw.davis.folder import Folder, checked_name
from hw.davis.server import as_png, serving
from hw.davis.takes import BadTake, ClipCutter, retry_take
from spiking.errors import SpikingError
from spiking.events import Events
from spiking.simulate.rig import LEG_US, LOOP_US, MOVES_PER_LEG, Rig
from spiking.simulate.scenes import Scene, find_scenes, is_video, read_picture
from spiking.simulate.screen import fitted
from spiking.utils.files import PathLike

PICTURE_SIDE = 512
# A display frame longer than one leg of the loop would skip that leg.
LONGEST_FRAME_US = LEG_US + 1000
_MOVE_US = LEG_US // MOVES_PER_LEG
_REPORT_S = 5


def labelled_pictures(images: PathLike) -> list[Scene]:
    scenes = find_scenes(images)
    for scene in scenes:
        if "/" not in scene.name or (isinstance(scene.source, Path) and is_video(scene.source)):
            raise SpikingError(
                f"{scene.name} in {images} is not a picture in a class's folder. Give a folder "
                "with a folder of pictures per class, or an .npz with images and labels."
            )
        for part in scene.name.split("/"):
            checked_name("picture or its class", part)
    return scenes


class ScreenRig:
    """Each picture rests for `pause_us`, and then goes round `loops` times while it is recorded."""

    def __init__(self, scenes: Sequence[Scene], loops: int = 6, pause_us: int = 2_000_000) -> None:
        self._scenes, self._rig, self._pause_us = scenes, Rig(loops=loops), pause_us
        # The page's next job. It gets a new number for every attempt.
        self._trial: dict[str, Any] = {"number": 0}
        self._picture = b""
        self._reports: SimpleQueue[tuple[str, float]] = SimpleQueue()

    def serving(self, port: int = 0) -> AbstractContextManager[str]:
        routes = {
            "GET /turn": lambda _: self._trial,
            "GET /picture": lambda _: self._picture,
            "POST /report": self._report,
        }
        return serving("rig.html", routes, port)

    def record(self, cutter: ClipCutter, folder: Folder, log: Callable[[str], None]) -> None:
        """Film the pictures that `folder` does not have yet."""
        done = {name.casefold() for name in folder.values("image")}
        pending = [scene for scene in self._scenes if scene.name.casefold() not in done]
        for scene in pending:
            source = scene.source
            picture = read_picture(source) if isinstance(source, Path) else source
            self._picture = as_png(Image.fromarray(fitted(picture, (PICTURE_SIDE,) * 2)))
            events = retry_take(partial(self._film, cutter, len(pending) - folder.added), log)
            label = PurePosixPath(scene.name).parent.name
            path = folder.add(events, label, scene.name, cutter.source.simulated)
            log(f"Saved {path}: {len(events):,} events.")

    def _film(self, cutter: ClipCutter, remaining_count: int) -> Events:
        self._trial = {
            "number": self._trial["number"] + 1,
            "left": remaining_count,
            "offsets": self._rig.offsets(np.arange(0, LOOP_US, _MOVE_US)).tolist(),
            "move_ms": _MOVE_US / 1e3,
            "duration_ms": self._rig.loops * LOOP_US / 1e3,
            "longest_frame_ms": LONGEST_FRAME_US / 1e3,
            "pause_ms": self._pause_us / 1e3,
        }
        while (report := self._reports.get())[0] != "moving":
            pass
        cutter.skip_until(report[1])
        try:
            events = cutter.take(self._rig.loops * LOOP_US)
        finally:
            outcome = self._outcome()
        if outcome != "smooth":
            raise BadTake("the page was hidden, closed or did not move smoothly")
        return events

    def _outcome(self) -> str:
        try:
            return self._reports.get(timeout=_REPORT_S + self._rig.loops * LOOP_US / 1e6)[0]
        except Empty:
            return "gone"

    def _report(self, query: dict[str, str]) -> None:
        if int(query["number"]) == self._trial["number"]:
            self._reports.put((query["state"], perf_counter()))
