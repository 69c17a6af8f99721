"""The child process that talks to dv-processing: `reader.py camera [SERIAL]` or `tcp HOST PORT`.

dv-processing drops packets without a count unless it is polled without pause, and it can hang while
it holds the interpreter's lock. Here no model delays the polling, and a hang can be killed. This
script imports nothing of the project, so that it starts quickly.
"""

import json
import os
import signal
import struct
import sys
from collections import deque
from contextlib import suppress
from datetime import timedelta
from socket import gethostbyname
from threading import Condition, Thread
from time import perf_counter, sleep
from typing import Any, BinaryIO

# A message's kind, its length in bytes, the events dropped before it, and when it arrived.
HEADER = struct.Struct("<qqqd")
STARTED, OPENED, EVENTS, IDLE, ENDED, FAILED = range(6)
EVENT_BYTES = 16
MAX_BACKLOG_EVENTS = 2**23
IDLE_S = 0.05

_POLL_S = 0.0001
_CAMERA_PACKET = timedelta(milliseconds=1)

Message = tuple[int, Any, float]


class Backlog:
    """A queue of messages. When it is full, the oldest events are dropped and counted."""

    def __init__(self, max_events: int = MAX_BACKLOG_EVENTS) -> None:
        self._max_bytes = max_events * EVENT_BYTES
        self._messages: deque[Message] = deque()
        self._bytes = self._dropped_bytes = 0
        self._changed = Condition()

    def put(self, kind: int, content: Any = b"", arrived: float = 0.0) -> None:
        with self._changed:
            self._messages.append((kind, content, arrived))
            self._bytes += len(content)
            while kind == EVENTS and self._bytes > self._max_bytes and len(self._messages) > 1:
                size = len(self._messages.popleft()[1])
                self._bytes -= size
                self._dropped_bytes += size
            self._changed.notify()

    def take(self) -> tuple[Message, int]:
        """The oldest message, or IDLE after a wait, and the events dropped since the last one."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._messages, IDLE_S):
                return (IDLE, b"", perf_counter()), 0
            message, dropped = self._messages.popleft(), self._dropped_bytes // EVENT_BYTES
            self._bytes -= len(message[1])
            self._dropped_bytes = 0
            return message, dropped


def _open_camera(dv: Any, serial: str = "") -> Any:
    serials = [found.serialNumber for found in dv.io.camera.discover()]
    if not serials:
        raise LookupError("No camera was found. Plug one in, or give another --source.")
    if serial and serial not in serials:
        raise LookupError(f"No camera has that serial number. Choose from: {', '.join(serials)}.")
    try:
        camera = dv.io.camera.open(serial or serials[0])
    except RuntimeError as error:
        raise LookupError(
            "The camera would not open. Close other programs that use it, and check that this user "
            "may open USB devices."
        ) from error
    camera.setTimeInterval(_CAMERA_PACKET)
    if hasattr(camera, "setFramesRunning"):
        camera.setFramesRunning(False)  # reading a frame out adds noise to the events
    return camera


def _open_server(dv: Any, host: str, port: str) -> Any:
    try:
        # dv-processing takes only a numeric address.
        return dv.io.NetworkReader(host if ":" in host else gethostbyname(host), int(port))
    except Exception as error:  # its own message is a page of C++
        raise LookupError(
            "No DV event server answers there. Start it, and check the address and the port."
        ) from error


def _poll(device: Any, backlog: Backlog) -> None:
    try:
        while True:
            was_running = device.isRunning()
            while (batch := device.getNextEventBatch()) is not None:
                arrived = perf_counter()
                if len(batch):
                    backlog.put(EVENTS, batch.numpy().view("u1"), arrived)
            if not was_running:
                backlog.put(ENDED)
                return
            sleep(_POLL_S)
    except Exception as error:
        backlog.put(FAILED, f"Reading failed ({type(error).__name__}). Connect it again.".encode())


def _send(pipe: BinaryIO, message: Message, dropped: int = 0) -> None:
    kind, content, arrived = message
    pipe.write(HEADER.pack(kind, len(content), dropped, arrived))
    pipe.write(content)
    pipe.flush()


def _serve(pipe: BinaryIO, kind: str, *address: str) -> None:
    import dv_processing as dv

    _send(pipe, (STARTED, b"", 0))
    try:
        device = {"camera": _open_camera, "tcp": _open_server}[kind](dv, *address)  # type: ignore[operator]
        if (size := device.getEventResolution()) is None:
            raise LookupError("It sends no events. Choose the server of an event stream.")
    except LookupError as error:
        _send(pipe, (FAILED, str(error).encode(), 0))
        return
    backlog = Backlog()
    Thread(target=_poll, args=(device, backlog), daemon=True).start()
    _send(pipe, (OPENED, json.dumps([device.getCameraName(), *size]).encode(), 0))
    while True:
        _send(pipe, *backlog.take())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever dv-processing prints must not mix with the messages
    with suppress(OSError):
        _serve(to_parent, *sys.argv[1:])
    os._exit(0)  # dv-processing's destructors can hang
