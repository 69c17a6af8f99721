"""Where live events come from: a camera, a DV server, or a file that is replayed."""

import json
import re
import subprocess
import sys
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from threading import Event, Thread
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np

from hw.davis import reader
from spiking.data import Recording
from spiking.encoders.windows import sliding
from spiking.errors import SpikingError, import_optional
from spiking.events import Events, Sensor
from spiking.io.clock import MAX_JITTER_US, MAX_TIME_US
from spiking.io.decoder import checked_sensor
from spiking.transforms.filters import not_before
from spiking.utils.files import PathLike

MAX_LAG_S = 1.0
PATIENCE_S = 10.0

_REPLAY_PACKET_US = 5000
_PIPE_BYTES = 2**20
_WATCH_S = 0.1
# Coordinates are read as unsigned, so that a negative one lies outside the sensor.
_DV_EVENT = np.dtype([("t", "i8"), ("x", "u2"), ("y", "u2"), ("p", "u1")], align=True)


class Packet(NamedTuple):
    """`arrived` is on `time.perf_counter`'s clock. A silent source sends packets with no span."""

    events: Events
    arrived: float


class Source(AbstractContextManager["Source"]):
    """An iterable of packets, to be used in a `with` block.

    `received` counts the events that were handed on, and `dropped` all others: those that waited
    over `max_lag_s`, overflowed the queue, or lay outside the sensor. `resets` counts how often
    the clock went back.
    """

    name: str
    sensor: Sensor
    simulated = False
    is_live = True  # a source that is not live waits for its consumer and drops nothing
    max_lag_s = MAX_LAG_S
    received = dropped = resets = 0

    def __iter__(self) -> Iterator[Packet]:
        latest_us = -MAX_TIME_US
        for packet in self._packets():
            events = packet.events
            if len(events):
                if latest_us - events.t[0] > MAX_JITTER_US:
                    self.resets += 1
                elif events.t[0] < latest_us:
                    packet = packet._replace(events=not_before(events, latest_us))
                latest_us = int(packet.events.t[-1])
                if self.is_live and perf_counter() - packet.arrived > self.max_lag_s:
                    self.dropped += len(events)
                    continue
                self.received += len(events)
            yield packet

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the device."""

    @abstractmethod
    def _packets(self) -> Iterator[Packet]: ...


class Replay(Source):
    """Replays a recording in real time or, if `fast`, as fast as it is read, dropping nothing."""

    def __init__(self, path: PathLike, *, fast: bool = False, **reading: Any) -> None:
        self._recording, self.is_live = Recording(path, **reading), not fast
        self.name, self.sensor = str(path), self._recording.sensor
        self.simulated = self._recording.simulated

    def _packets(self) -> Iterator[Packet]:
        if not self.is_live:
            yield from (Packet(chunk, perf_counter()) for chunk in self._recording.chunks())
            return
        offset_s = None
        for events in sliding(self._recording, _REPLAY_PACKET_US):
            if offset_s is None:
                offset_s = perf_counter() - events.start_us / 1e6
            due = offset_s + events.end_us / 1e6
            sleep(max(due - perf_counter(), 0))
            yield Packet(events, due)


class Device(Source):
    """A camera or a DV server, read by dv-processing in a child process.

    It is an error if that does not answer, or sends no first event, for `patience_s`.
    """

    def __init__(self, name: str, address: list[str], patience_s: float = PATIENCE_S) -> None:
        if find_spec("dv_processing") is None:
            import_optional("dv_processing", "davis")
        self.name, self._is_camera, self._patience_s = name, address[0] == "camera", patience_s
        self._child = subprocess.Popen(
            [sys.executable, "-P", reader.__file__, *address],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=_PIPE_BYTES,
        )
        self._closed, self._waited_s, self._is_waiting = Event(), 0.0, False
        try:
            self._receive()
            Thread(target=self._watchdog, daemon=True).start()
            self.camera, *size = json.loads(self._receive()[1].tobytes())
            self.sensor = checked_sensor(*size)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed.set()
        with self._child:
            self._child.kill()

    def _packets(self) -> Iterator[Packet]:
        no_events, idle_count = self._decode(np.zeros(0, np.uint8)), 0
        while True:
            kind, content, arrived = self._receive()
            if kind == reader.ENDED and self._is_camera:
                raise SpikingError(f"{self.name}: The camera stopped. Check its cable.")
            if kind == reader.ENDED:
                return
            idle_count = idle_count + 1 if kind == reader.IDLE else 0
            if idle_count == round(self._patience_s / reader.IDLE_S):
                silence = f"{self.name} has sent no event for {self._patience_s:g} s."
                if not self.received + self.dropped:
                    raise SpikingError(f"{silence} Check that it is running, or raise --patience.")
                warnings.warn(f"{silence} Waiting for more; Ctrl-C stops.", stacklevel=1)
            yield Packet(no_events if idle_count else self._decode(content), arrived)

    def _receive(self) -> tuple[int, np.ndarray, float]:
        self._waited_s, self._is_waiting = 0.0, True
        kind, size, dropped, arrived = reader.HEADER.unpack(self._read(reader.HEADER.size))
        content = self._read(size)
        self._is_waiting = False
        self.dropped += dropped
        if kind == reader.FAILED:
            raise SpikingError(f"{self.name}: {content.tobytes().decode()}")
        return kind, content, arrived

    def _read(self, size: int) -> Any:
        content, pipe = np.empty(size, np.uint8), self._child.stdout
        if pipe.readinto(content) == size:  # type: ignore[union-attr]
            return content
        if self._waited_s >= self._patience_s:
            raise SpikingError(
                f"{self.name} has not answered for {self._patience_s:g} s. Check that it is a "
                "camera or a DV event server, and that it is running."
            )
        raise SpikingError(
            f"{self.name}: dv-processing crashed. Check that it is a camera or a DV event server."
        )

    def _watchdog(self) -> None:
        """Count ticks instead of reading a clock, so that a suspension is not a timeout."""
        while not self._closed.wait(_WATCH_S):
            self._waited_s += _WATCH_S * self._is_waiting
            if self._waited_s >= self._patience_s:
                self._child.kill()

    def _decode(self, content: np.ndarray) -> Events:
        """Drop events outside the sensor and make times monotonic, which dv-processing does not."""
        rows = content.view(_DV_EVENT)
        t, x, y, p = (rows[name] for name in "txyp")
        kept = (x < self.sensor.width) & (y < self.sensor.height) & (t >= 0) & (t < MAX_TIME_US)
        t, x, y = np.maximum.accumulate(t[kept]), x[kept].astype(np.int32), y[kept].astype(np.int32)
        self.dropped += len(rows) - len(t)
        span = (t[0], t[-1] + 1) if len(t) else (0, 0)
        return Events.trusted(t, x, y, (p[kept] != 0).view(np.int8), self.sensor, *span)


def open_source(
    name: PathLike = "davis", *, fast: bool = False, patience_s: float = PATIENCE_S, **reading: Any
) -> Source:
    """Open a camera, a DV server or a recording as a source of event packets.

    Parameters
    ----------
    name : str or path, default="davis"
        "davis", "davis:SERIAL", "tcp://HOST:PORT" or a file.
    fast : bool, default=False
        Replay a file at full speed instead of in real time.
    patience_s : float, default=10
        The timeout for a silent camera or server, in seconds.
    **reading
        Options of `spiking.Recording`, for a file.

    Returns
    -------
    Source
        A context manager that yields `Packet`s when iterated.
    """
    text = str(name)
    if text == "davis" or text.startswith("davis:"):
        return Device(text, ["camera", text.partition(":")[2]], patience_s)
    if text.lower().startswith("tcp:"):
        address = re.fullmatch(r"tcp://\[?([\w.:-]+?)\]?:(\d{1,5})/?", text, re.IGNORECASE)
        if not address or not 0 < int(address[2]) < 2**16:
            raise SpikingError(f"{text} is not an address. Write it like tcp://127.0.0.1:7777.")
        return Device(text, ["tcp", *address.groups()], patience_s)
    if not Path(text).exists():
        raise SpikingError(
            f"There is no file {text}. A source is davis, davis:SERIAL, tcp://HOST:PORT or a file."
        )
    return Replay(text, fast=fast, **reading)
