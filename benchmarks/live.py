"""A live `snn`: its latency against dv-processing with snnTorch, and replaying a file.

The stream is simulated gestures at 346x260, played at three times their speed and thinned or
thickened to the rate.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from time import perf_counter, sleep
from typing import Any

import dv_processing as dv
import numpy as np
import torch

import spiking
from benchmarks.inputs import SEED, new_folder
from benchmarks.live_server import LOOP_US, SIZE, child, server
from benchmarks.table import Figure, Size
from benchmarks.timing import commanded, raced
from hw.davis.session import Session
from hw.davis.sources import open_source
from hw.davis.view import View
from spiking.data.gestures import gestures
from spiking.encoders import sliding
from spiking.interop import to_snntorch

# The end of a step, its label, and the seconds from its last packet's arrival to that label.
Label = tuple[int, Any, float]

CLIP_US = 200_000
LOOP_CLIPS = LOOP_US // CLIP_US
RATES: dict[Size, int] = {"small": 100_000, "usual": 1_000_000, "tenfold": 10_000_000}
SECONDS = 4


def at_rate(recording: spiking.Recording, rate: int, start_us: int = 0) -> spiking.Events:
    random = np.random.default_rng(SEED)
    given, count = recording.events(), rate * CLIP_US // 10**6
    rows = np.arange(count) * len(given) // count
    t = start_us + np.arange(count) * CLIP_US // count
    x, y = (
        (column[rows] + random.integers(-2, 3, count)).clip(0, side - 1)
        for column, side in zip((given.x, given.y), SIZE, strict=True)
    )
    return spiking.Events(t, x, y, given.p[rows], *SIZE, end_us=start_us + CLIP_US)


@cache
def filmed() -> spiking.Dataset:
    return gestures(subjects=3, takes=2, low_takes=0, seed=SEED)


@cache
def model_file() -> Path:
    data, path = filmed(), new_folder() / "snn.safetensors"
    training = [at_rate(one, RATES["usual"]) for one in data.recordings[LOOP_CLIPS:]]
    # The peer gets the same input only if the model counts the whole sensor and has no delays.
    plain = {"hot_pixels": False, "region": "sensor", "memory": 0, "side": 48}
    plain |= {"compress": False, "voters": 8}
    spiking.model("snn", epochs=20, **plain).fit(training, data.labels[LOOP_CLIPS:]).save(path)
    return path


@cache
def stream_file(rate: int) -> Path:
    clips = (at_rate(filmed().recordings[at], rate, at * CLIP_US) for at in range(LOOP_CLIPS))
    spiking.write(path := new_folder() / "loop.aedat4", spiking.Events.join(clips), simulated=True)
    return path


def ours(model: Any, port: int, viewed: bool = False, detect: bool = False) -> Iterator[Label]:
    stream = model.stream(spikes=viewed, detect=detect)
    stream.warm_up()
    with open_source(f"tcp://127.0.0.1:{port}") as source, ExitStack() as extras:
        session = Session({"snn": stream}, source)
        if viewed:
            address = extras.enter_context(View(session).serving())
            extras.enter_context(child("benchmarks.live_server", "watch", address))
        for _, prediction, latency_s in session:
            if latency_s is not None:
                arrived = session.tracks["snn"].predicted_at - latency_s
                yield prediction.t, prediction.label, perf_counter() - arrived


def peer(model: Any, port: int) -> Iterator[Label]:
    """The same, at its quickest: events are pooled by dv, and accumulated as each packet comes."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    network, (_, height, width) = to_snntorch(model.network()), model.network().input_shape
    step_us, pooling, ceiling = attrgetter("step_us", "downsample", "ceiling")(model.encoder_)
    neurons = [layer for layer in network if hasattr(layer, "reset_mem")]
    # An accumulator has one channel, so one takes ON + OFF and the other ON - OFF.
    both = [
        dv.Accumulator((width, height), dv.Accumulator.Decay.NONE, 0, False, 1, 1e9, 0, -1e9, sums)
        for sums in (True, False)
    ]

    def accumulate(events: Any) -> None:
        pooled = dv.scale(events, pooling, pooling)
        for accumulator in both:
            accumulator.accept(pooled)

    votes = np.zeros((model.encoder_.steps, len(model.classes_)))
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
            step = (edge_us // step_us - 1) % model.encoder_.steps
            with torch.inference_mode():
                if step == 0:
                    for layer in neurons:
                        layer.reset_mem()
                spikes = network(torch.from_numpy(counts)[None])[0].numpy()
            votes[step] = spikes.reshape(len(model.classes_), -1).sum(1)
            yield edge_us, model.classes_[votes.sum(0).argmax()], perf_counter() - arrived
            for accumulator in both:
                accumulator.clear()
            packet, edge_us = packet.sliceTime(edge_us), edge_us + step_us
        accumulate(packet)
    torch.set_num_threads(threads)


def waits(
    path: Callable[[Any, int], Iterator[Label]], size: Size, packet_us: int
) -> tuple[dict[int, Any], np.ndarray]:
    """The label of each step, and the median and 99th percentile of the latency."""
    model = spiking.load(model_file())
    with server(stream_file(RATES[size]), SECONDS, packet_us) as (port, _):
        edges, labels, seconds = zip(*path(model, port), strict=True)
    return dict(zip(edges, labels, strict=True)), np.percentile(seconds, (50, 99))


def latency(_: Path | None) -> Iterator[Figure]:
    cases: list[tuple[Size, int]] = [*((size, 1) for size in RATES), ("usual", 10)]
    for size, packet_ms in cases:
        (labels, our_waits), (their_labels, their_waits) = (
            waits(path, size, 1000 * packet_ms) for path in (ours, peer)
        )
        # Where no output fires we give no label, and the peer its first class.
        assert np.mean([labels[at] in (None, one) for at, one in their_labels.items()]) > 0.9
        for name, *seconds in zip(
            ("median", "99th percentile"), our_waits, their_waits, strict=True
        ):
            times = dict(zip(("ours", "dv with snnTorch"), seconds, strict=True))
            yield Figure(f"{packet_ms} ms packets, {name}", size, times)
    # In turns, since the machine's speed drifts by more than the difference.
    turns = [waits(partial(ours, detect=at % 2 == 0), "usual", 1000)[1][0] for at in range(8)]
    times = {"ours": np.median(turns[::2]), "our own, with `--raw`": np.median(turns[1::2])}
    yield Figure("detection, 1 ms packets, median", "usual", times)
    viewed = waits(partial(ours, viewed=True), "usual", 1000)[1]
    for name, wait in zip(("median", "99th percentile"), viewed, strict=True):
        yield Figure(f"1 ms packets and nine viewers, {name}", "usual", {"ours": wait})


def pushed(model: Any, packets: list[spiking.Events]) -> None:
    stream = model.stream()
    for packet in packets:
        stream.push(packet)


def replay(_: Path | None) -> Iterator[Figure]:
    model = spiking.load(model_file())
    for size, rate in RATES.items():
        packets = list(sliding(spiking.read(stream_file(rate)), 1000))
        yield raced("`push`, 2.4 s in packets of 1 ms", size, partial(pushed, model, packets), {})
        source = "--source", stream_file(rate), "--fast"
        yield commanded("`spiking live --fast`", size, "live", model_file(), *source, "--json")
        yield commanded("`spiking detect`", size, "detect", model_file(), stream_file(rate))
        options = (
            "--subject=s",
            "--classes=a,b",
            "--takes=1",
            "--countdown=0",
            "--out",
            new_folder(),
        )
        yield commanded("`spiking record --fast`", size, "record", *source, *options)


FEATURES = {"latency": latency, "replay": replay}
