"""Mutate generated files and read them: python -m tests.spiking.io.fuzz [ROUNDS] [SEED]

Every index in the kernels is checked, and memory and each file's time are capped. A file must give
valid events, the same whole as in chunks, or a SpikingError.
"""

import faulthandler
import os
import resource
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

MEMORY_BYTES, SECONDS_PER_FILE = 2**32, 60


def originals(folder):
    from benchmarks import event_files
    from spiking.io import as_array, write
    from tests.spiking.io import encoders

    events = event_files.moving_ring(200, 240, 180, 0.05)
    for kind in ("aedat2", "aedat3", "dat", "evt2", "evt21", "evt3"):
        yield f"{kind}.raw", getattr(event_files, kind)(events)
    yield "dvs128.aedat", event_files.aedat2(event_files.moving_ring(200, 128, 128, 0.05))
    yield "atis.bin", event_files.atis(events)
    yield "slayer.bs1", event_files.atis(event_files.moving_ring(200, 20, 200, 0.05))
    yield "slayer.bs2", event_files.atis(events)
    v1_words = np.stack([events.t, events.y << 9 | events.x], axis=1)
    yield "version1.dat", v1_words.astype("<u4").tobytes()
    v2e_words = np.stack([events.y << 11 | events.x << 1, events.t], axis=1)
    yield "v2e.aedat", b"#!AER-DAT2.0\r\n# Made by v2e\r\n" + v2e_words.astype(">u4").tobytes()
    yield "cochlea.csv", b"time,channel\n" + b"15,3\n" * 20
    for flags in range(3):
        yield f"{flags}.ecf", encoders.ecf_chunk(events, flags)
    for encoding in encoders.ROS_ENCODINGS if find_spec("rosbags") else ():
        yield f"{encoding}.message", encoders.ros_messages(events, encoding, True, 200)[2][0]
    yield "vectors.raw", b"% evt 3.0\n\x00\x80" + b"\x05\x00\x10\x38\xff\x4f\xa5\x50\x07\x60" * 50
    yield "loose.txt", b'Title\r\nn;"t (s)";x;y;p\r\n' + b'"a;b"; 1,5e-1 ;"3";+4.0;true\r\n' * 20
    write(folder / "a.aedat4", events)
    write(folder / "a.csv", events)
    np.save(folder / "a.npy", as_array(events))
    np.savez_compressed(folder / "a.npz", t=events.t, x=events.x, y=events.y, p=events.p)
    np.savez(folder / "stored.npz", events=as_array(events))
    for name in ("a.aedat4", "a.csv", "a.npy", "a.npz", "stored.npz"):
        yield name, (folder / name).read_bytes()


def mutated(content, random):
    data = bytearray(content)
    for _ in range(random.integers(1, 4)):
        at = random.integers(min(len(data), random.choice([128, 10**6])) + 1)
        length = random.choice([1, 1, 2, 4, 8, 64])
        other = random.integers(len(content))
        fillings = random.bytes(length), b"\xff" * length, bytes(length), b"9" * length, b""
        filling = (*fillings, content[other : other + length])[random.integers(6)]
        data[at : at + (length, length, 0, len(data))[random.integers(4)]] = filling
    return bytes(data)


def contained(path):
    """Put an ECF chunk or a ROS message in its container, so that mutations reach our decoder."""
    from tests.spiking.io import encoders

    if path.suffix == ".ecf":
        return encoders.save_ecf(path.with_suffix(".h5"), [path.read_bytes()], 200, 200)
    if path.suffix == ".message":
        path.with_suffix(".bag").unlink(missing_ok=True)
        topic = *encoders.ros_type(path.stem, True), [path.read_bytes()]
        return encoders.save_bag(path.with_suffix(".bag"), {"/events": topic})
    return path


def try_reading(path):
    from spiking import Events, Recording, SpikingError, encode
    from spiking.io import EventFile, ReadOptions

    def outcome(call):
        try:
            return call()
        except SpikingError:
            return None

    file = EventFile(str(path), ReadOptions())
    whole = outcome(file.read)
    assert whole == outcome(lambda: Events.join(file.chunks(size=37)))
    outcome(lambda: file.read(10_000, 20_000))
    outcome(lambda: Recording(path).frames("grey"))
    kept = outcome(EventFile(str(path), ReadOptions(salvage=True)).read)
    if kept is not None:
        columns, span = (kept.t, kept.x, kept.y, kept.p), (kept.start_us, kept.end_us)
        assert Events(*columns, kept.width, kept.height, start_us=span[0], end_us=span[1]) == kept
        assert encode(kept, "count", bins=3, downsample=16).sum() == len(kept)
    return whole is not None


def main(rounds=40, seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    warnings.simplefilter("ignore")
    random, outcomes = np.random.default_rng(seed), []
    with TemporaryDirectory() as folder:
        # Numba's cache does not know of bounds checks, so these kernels must not share it.
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_OPT="0", NUMBA_CACHE_DIR=folder)
        for name, content in list(originals(Path(folder))):
            path = Path(folder, name)
            for variant in [content, *(mutated(content, random) for _ in range(rounds))]:
                faulthandler.dump_traceback_later(SECONDS_PER_FILE, exit=True)
                path.write_bytes(variant)
                try:
                    outcomes.append(try_reading(contained(path)))
                    assert outcomes[-1] or variant != content
                except Exception as error:
                    error.add_note(f"{name}: {variant[:300]!r}")
                    raise
    print(f"{sum(outcomes)} read, {outcomes.count(False)} refused")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
