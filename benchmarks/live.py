"""A live `snn` behind dv-processing's NetworkWriter, which runs in a second process on loopback.

    python -m benchmarks.live prepare DIR      # trains the model and writes the streams, once
    python -m benchmarks.live latency DIR      # against dv's accumulator and snnTorch
    python -m benchmarks.live throughput DIR   # `spiking live` for a minute at 12 million a second
    python -m benchmarks.live memory DIR       # `spiking live --view` for ten minutes

The stream is simulated gestures at 346x260, played at three times their speed and thinned or
thickened to the rate. It is a loop, and each round of it is a reset of the clock. A reset would
hide a leak, so the check of memory has a blob that circles for ever instead.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from urllib.request import urlopen

import dv_processing as dv
import numpy as np

SIZE, CLIP_US, LOOP_CLIPS = (346, 260), 200_000, 12
LOOP_US = CLIP_US * LOOP_CLIPS
RATES = {"latency": 4_000_000, "throughput": 12_000_000}
BLOB_RATE = 500_000


def prepare(folder):
    import spiking
    from spiking.data.gestures import gestures

    random = np.random.default_rng(0)

    def at_rate(recording, rate, start_us=0):
        given, count = recording.events(), rate * CLIP_US // 10**6
        rows = np.arange(count) * len(given) // count
        t = start_us + np.arange(count) * CLIP_US // count
        x, y = (
            (column[rows] + random.integers(-2, 3, count)).clip(0, side - 1)
            for column, side in zip((given.x, given.y), SIZE, strict=True)
        )
        return spiking.Events(t, x, y, given.p[rows], *SIZE, end_us=start_us + CLIP_US)

    data = gestures(subjects=5, takes=2, low_takes=0)
    training = [at_rate(one, RATES["latency"]) for one in data.recordings[LOOP_CLIPS:]]
    spiking.model("snn").fit(training, data.labels[LOOP_CLIPS:]).save(folder / "snn.safetensors")
    for name, rate in RATES.items():
        clips = (at_rate(data.recordings[at], rate, at * CLIP_US) for at in range(LOOP_CLIPS))
        spiking.write(folder / f"{name}.aedat4", spiking.Events.join(clips), simulated=True)


def looped(path, packet_us):
    recording, store = dv.io.MonoCameraRecording(path), dv.EventStore()
    while (batch := recording.getNextEventBatch()) is not None:
        store.add(batch)
    return cycle([store.sliceTime(at, at + packet_us) for at in range(0, LOOP_US, packet_us)])


def blob(packet_us):
    for at in count(0, packet_us):
        middle = 173 + 70 * np.cos(at / 2e5), 130 + 40 * np.sin(at / 2e5)
        events = BLOB_RATE * packet_us // 10**6
        yield dv.data.generate.normallyDistributedEvents(at, middle, (12, 12), events, at)


def serve(path, port, seconds, packet_us, log):
    """Sends at the stream's own pace. Logs the total, and when each packet was sent."""
    packet_us = int(packet_us)
    packets = blob(packet_us) if path == "blob" else looped(path, packet_us)
    stream = dv.io.Stream.EventStream(0, "events", "simulated", SIZE)
    writer, sent, total = dv.io.NetworkWriter("127.0.0.1", int(port), stream), [], 0
    print(flush=True)
    while not writer.getClientCount():
        sleep(0.01)
    due = perf_counter() + 0.5
    for packet in islice(packets, round(float(seconds) * 1e6 / packet_us)):
        # After a pause of this process, it goes on at its pace and sends no flood.
        due = max(due + packet_us / 1e6, perf_counter() - 0.1)
        sleep(max(due - perf_counter(), 0))
        sent.append(perf_counter())
        writer.writeEvents(packet)
        total += len(packet)
    sleep(0.5)
    Path(log).write_text(json.dumps([total, sent]))
    os._exit(0)  # the writer's destructor hangs while it has a client


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def child(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def server(path, seconds, packet_us):
    port = free_port()
    with TemporaryDirectory() as folder:
        log = Path(folder, "sent.json")
        with child("benchmarks.live", "serve", path, port, seconds, packet_us, log) as process:
            process.stdout.readline()
            yield port, lambda: json.loads(log.read_text())


def watch(address):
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


def ours(model, port, viewed=False):
    """Yields each label with its step's end, and the times of arrival and of the label."""
    from hw.davis.session import Session
    from hw.davis.sources import open_source
    from hw.davis.view import View

    stream = model.stream(spikes=viewed)
    stream.warm_up()
    with open_source(f"tcp://127.0.0.1:{port}") as source, ExitStack() as extras:
        session = Session({"snn": stream}, source)
        if viewed:
            address = extras.enter_context(View(session).serving())
            extras.enter_context(child("benchmarks.live", "watch", address))
        for _, prediction, latency_s in session:
            if latency_s is not None:
                arrived = session.tracks["snn"].predicted_at - latency_s
                yield prediction.t, prediction.label, arrived, perf_counter()


def peer(model, port):
    """The same, at its quickest: events are pooled by dv, and accumulated as each packet comes."""
    import torch

    from spiking.interop import to_snntorch

    torch.set_num_threads(1)
    network, (_, height, width) = to_snntorch(model.network()), model.network().input_shape
    step_us, pooling, ceiling = map(model.adapted_.get, ("step_us", "downsample", "ceiling"))
    neurons = [layer for layer in network if hasattr(layer, "reset_mem")]
    # An accumulator has one channel, so one takes ON + OFF and the other ON - OFF.
    both = [
        dv.Accumulator((width, height), dv.Accumulator.Decay.NONE, 0, False, 1, 1e9, 0, -1e9, sums)
        for sums in (True, False)
    ]

    def accumulate(events):
        pooled = dv.scale(events, pooling, pooling)
        for accumulator in both:
            accumulator.accept(pooled)

    votes = np.zeros((model.steps, len(model.classes_)))
    network(torch.zeros(1, 2, height, width))
    reader, edge_us, seen_us = dv.io.NetworkReader("127.0.0.1", port), step_us, 0
    while reader.isRunning():
        if (packet := reader.getNextEventBatch()) is None:
            sleep(0.0001)
            continue
        arrived = perf_counter()
        if packet.getLowestTime() < seen_us:
            edge_us, votes = step_us, 0 * votes
            for accumulator in both:
                accumulator.clear()
        if (seen_us := packet.getHighestTime()) >= edge_us:
            accumulate(packet.sliceTime(0, edge_us))
            total, signed = (accumulator.getPotentialSurface() for accumulator in both)
            counts = np.minimum(np.stack([total - signed, total + signed]) / 2, ceiling)
            step = (edge_us // step_us - 1) % model.steps
            with torch.inference_mode():
                if step == 0:
                    for layer in neurons:
                        layer.reset_mem()
                spikes = network(torch.from_numpy(counts)[None])[0].numpy()
            votes[step] = spikes.reshape(len(model.classes_), -1).sum(1)
            yield edge_us, model.classes_[votes.sum(0).argmax()], arrived, perf_counter()
            for accumulator in both:
                accumulator.clear()
            packet, edge_us = packet.sliceTime(edge_us), edge_us + step_us
        accumulate(packet)


def latency(folder, seconds=10, *packet_lengths):
    import spiking

    model = spiking.load(folder / "snn.safetensors")
    candidates = {
        "ours": ours,
        "dv and snnTorch": peer,
        "ours, with viewers": lambda *arguments: ours(*arguments, viewed=True),
    }
    print("| Packets | Path | Labels | Median, ms | 99th | From sending: median | 99th | Agree |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for packet_us in map(int, packet_lengths or (1000, 10_000)):
        our_labels = {}
        for name, run in candidates.items():
            with server(folder / "latency.aedat4", seconds, packet_us) as (port, outcome):
                edges, labels, arrived, done = zip(*run(model, port), strict=True)
                sent = np.array(outcome()[1])
            our_labels = our_labels or dict(zip(edges, labels, strict=True))
            agree = np.mean([our_labels[at] == one for at, one in zip(edges, labels, strict=True)])
            rounds = np.cumsum(np.diff(edges, prepend=0) < 0)
            closing = (rounds * LOOP_US + np.array(edges)) // packet_us
            waits = (1e3 * np.subtract(done, since) for since in (arrived, sent[closing]))
            cells = " | ".join(f"{ms:.2f}" for one in waits for ms in np.percentile(one, (50, 99)))
            print(f"| {packet_us / 1e3:g} ms | {name} | {len(done)} | {cells} | {agree:.0%} |")


def endure(folder, stream, seconds, packet_us, viewed):
    """The whole command. Its own summary, on standard error, says what it received."""
    import psutil

    with server(stream, seconds, packet_us) as (port, outcome), ExitStack() as s:
        page_port, source = free_port(), f"tcp://127.0.0.1:{port}"
        options = ["--source", source, "--json", *["--view", "--port", page_port] * viewed]
        live = s.enter_context(child("spiking.cli", "live", folder / "snn.safetensors", *options))
        process, samples = psutil.Process(live.pid), []
        for line, _ in enumerate(iter(live.stdout.readline, "")):
            if viewed and not line:
                s.enter_context(child("benchmarks.live", "watch", f"http://127.0.0.1:{page_port}/"))
            if line % (4 * int(seconds)) == 40:  # ten times in all
                both = [process, *process.children()]
                used = [(one.memory_info().rss / 2**20, sum(one.cpu_times()[:2])) for one in both]
                samples.append((*np.sum(used, axis=0), perf_counter()))
        assert live.wait() == 0
        total, sent = outcome()
    megabytes, busy_s, times = np.transpose(samples)
    cores = np.ptp(busy_s) / np.ptp(times)
    print(f"Sent {total:,} events in {sent[-1] - sent[0]:.1f} s, and got {line + 1:,} labels.")
    print(
        f"The command and its reader kept {cores:.2f} cores busy. Their MiB: {megabytes.round(1)}"
    )


def throughput(folder, seconds=60, packet_us=1000):
    endure(folder, folder / "throughput.aedat4", seconds, packet_us, viewed=False)


def memory(folder, seconds=600, packet_us=10_000):
    endure(folder, "blob", seconds, packet_us, viewed=True)


if __name__ == "__main__":
    task, first, *others = sys.argv[1:]
    globals()[task](first if task in ("serve", "watch") else Path(first), *others)
