"""The live view's data. It is computed on the server's threads, and only on request."""

from contextlib import AbstractContextManager
from threading import Lock
from time import sleep
from typing import Any

import numpy as np
from PIL import Image

from hw.davis.server import as_png, serving
from hw.davis.session import PICTURE_US, Session, Track
from spiking.encoders import encode
from spiking.events import Events

_PICTURE_SIDE = 400
_RASTER_ROWS = 48
_PAUSE_S = 0.015
_PALETTE = [255, 255, 255, 0, 114, 178, 213, 94, 0, 60, 60, 70]  # none, OFF, ON, both


class View:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._throttle_lock = Lock()
        # The first use loads code, which would hold up the models if it waited for a viewer.
        self._render([Events([0], [0], [0], [1], *session.source.sensor[:2])])

    def serving(self, port: int = 0) -> AbstractContextManager[str]:
        return serving("view.html", {"GET /state": self.state, "GET /picture": self.picture}, port)

    def state(self, query: dict[str, str]) -> dict[str, Any]:
        """The query says, by each model's index, how many of its steps the page already has."""
        self._throttle()
        session, source = self._session, self._session.source
        return {
            "source": f"{source.name}, {source.sensor}" + ", simulated" * source.simulated,
            "events_per_s": session.events_per_s,
            "dropped": source.dropped,
            "resets": source.resets,
            "models": [
                {"name": name, **_model_state(track, int(query.get(str(index), 0)))}
                for index, (name, track) in enumerate(session.tracks.items())
            ],
        }

    def picture(self, _: dict[str, str]) -> bytes:
        self._throttle()
        return self._render(list(self._session.recent))

    def _render(self, recent: list[Events]) -> bytes:
        width, height, _ = self._session.source.sensor
        downsample = -(-max(width, height) // _PICTURE_SIDE)
        colours = np.zeros((-(-height // downsample), -(-width // downsample)), np.uint8)
        if recent:
            end_us = recent[-1].end_us
            shown = Events.join(one.between(end_us - PICTURE_US, end_us) for one in recent)
            off, on = encode(shown, "count", bins=1, downsample=downsample)[0] > 0
            colours += off + np.uint8(2) * on
        picture = Image.fromarray(colours)
        picture.putpalette(_PALETTE)
        return as_png(picture)

    def _throttle(self) -> None:
        """Limit the total request rate, so that viewers cannot starve the models."""
        with self._throttle_lock:
            sleep(_PAUSE_S)


def _model_state(track: Track, last_seen: int) -> dict[str, Any]:
    numbered = list(track.predictions)
    count, latest = numbered[-1] if numbered else (0, None)
    classes = track.stream.classes
    return {
        "classes": list(map(str, classes)),
        "label": None if latest is None or latest.label is None else str(latest.label),
        "probabilities": latest.probabilities if latest else [0] * len(classes),
        "latency_ms": track.latency_ms(),
        "skipped": track.stream.skipped,
        "step_ms": track.stream.step_us / 1e3,
        "count": count,
        "steps": [
            {name: _raster_rows(fired) for name, fired in prediction.spikes.items()}
            for number, prediction in numbered
            if number > last_seen
        ],
    }


def _raster_rows(fired: np.ndarray) -> list[float]:
    """The fraction of neurons that fired, in each of a few groups of consecutive neurons."""
    rows = min(len(fired), _RASTER_ROWS)
    edges = np.arange(rows + 1) * len(fired) // rows
    return (np.add.reduceat(fired, edges[:-1], dtype=int) / np.diff(edges)).round(3).tolist()
