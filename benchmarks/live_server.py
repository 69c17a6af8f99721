"""A stand-in for a camera, and viewers of the live page, each in a process of its own.

dv-processing's NetworkWriter sends over loopback. A file is sent as a loop, each round of which
resets the clock. A reset would hide a leak, so there is also a blob that circles for ever.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any
from urllib.request import urlopen

import dv_processing as dv
import numpy as np

SIZE, LOOP_US = (346, 260), 2_400_000
BLOB_RATE = 500_000


def looped(path: str, packet_us: int) -> Iterator[Any]:
    recording, store = dv.io.MonoCameraRecording(path), dv.EventStore()
    while (batch := recording.getNextEventBatch()) is not None:
        store.add(batch)
    return cycle([store.sliceTime(at, at + packet_us) for at in range(0, LOOP_US, packet_us)])


def blob(packet_us: int) -> Iterator[Any]:
    for at in count(0, packet_us):
        middle = 173 + 70 * np.cos(at / 2e5), 130 + 40 * np.sin(at / 2e5)
        events = BLOB_RATE * packet_us // 10**6
        yield dv.data.generate.normallyDistributedEvents(at, middle, (12, 12), events, at)


def serve(path: str, port: str, seconds: str, packet_length: str, log: str) -> None:
    """Send events in real time, and log the total and the time taken."""
    packet_us = int(packet_length)
    packets = blob(packet_us) if path == "blob" else looped(path, packet_us)
    stream = dv.io.Stream.EventStream(0, "events", "simulated", SIZE)
    writer, sent, total = dv.io.NetworkWriter("127.0.0.1", int(port), stream), [], 0
    print(flush=True)
    while not writer.getClientCount():
        sleep(0.01)
    due = perf_counter() + 0.5
    for packet in islice(packets, round(float(seconds) * 1e6 / packet_us)):
        # After a stall, resume in real time instead of sending a burst.
        due = max(due + packet_us / 1e6, perf_counter() - 0.1)
        sleep(max(due - perf_counter(), 0))
        sent.append(perf_counter())
        writer.writeEvents(packet)
        total += len(packet)
    sleep(0.5)
    Path(log).write_text(json.dumps([total, sent[-1] - sent[0]]))
    os._exit(0)  # the writer's destructor hangs while it has a client


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def child(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def server(
    path: Path | str, seconds: float, packet_us: int
) -> Iterator[tuple[int, Callable[[], Any]]]:
    port = free_port()
    with TemporaryDirectory() as folder:
        log = Path(folder, "sent.json")
        with child(__name__, "serve", path, port, seconds, packet_us, log) as process:
            process.stdout.readline()
            yield port, lambda: json.loads(log.read_text())


def watch(address: str) -> None:
    """One viewer that asks without pause, and eight that ask and never read."""
    port = int(address.strip("/").rpartition(":")[2])
    stalled = [socket.create_connection(("127.0.0.1", port)) for _ in range(8)]
    for viewer in stalled:
        viewer.sendall(f"GET /picture HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode())
    known = 0
    with suppress(OSError):
        while True:
            known = json.load(urlopen(f"{address}state?0={known}"))["models"][0]["count"]
            urlopen(f"{address}picture").read()


if __name__ == "__main__":
    (serve if sys.argv[1] == "serve" else watch)(*sys.argv[2:])
