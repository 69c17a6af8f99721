"""Time and peak memory on large inputs: python -m benchmarks.large_files FOLDER [PART...]

Each part runs in a fresh process. The inputs, about 2.3 GB, are written to FOLDER and kept.
"""

import resource
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

import spiking
from benchmarks import event_files
from spiking.data import cached
from spiking.encoders import Encoder
from spiking.io import write

# A minute at four million events a second: 240 million events, and 1.9 GB as AEDAT 2.0.
SECONDS, EVENTS_PER_SECOND = 60, 4_000_000
FILES = 70_000


def make_inputs(folder: Path) -> None:
    if not (long := folder / "long.aedat").exists():
        second = event_files.aedat2(event_files.moving_ring(EVENTS_PER_SECOND, 346, 260, 1))
        records = np.frombuffer(second[-8 * EVENTS_PER_SECOND :], ">u4").reshape(-1, 2).copy()
        with long.open("wb") as file:
            file.write(second[: -8 * EVENTS_PER_SECOND])
            for _ in range(SECONDS):
                file.write(records.data)
                records[:, 1] += 1_000_000
    if not (folder / "many").exists():
        clip = event_files.atis(event_files.moving_ring(800, 34, 34, 0.3))
        for number in range(FILES):
            path = folder / f"many/{'Train' if number % 7 else 'Test'}/{number % 10}/{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(clip)


def run(folder: Path, part: str) -> None:
    started = perf_counter()
    long, output = spiking.Recording(folder / "long.aedat"), np.empty(0)
    if part == "open":
        assert len(spiking.dataset(folder / "many")) == FILES
    elif part == "size":
        assert spiking.dataset(folder / "many").recordings[0].sensor.width == 34
    elif part == "cache":  # 1.7 GB of frames, in a process that may allocate 1 GB
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
        frames = cached(long.clips(100_000), "counts", Encoder("count", bins=4))
        assert sum(int(one.sum()) for one in frames) == SECONDS * EVENTS_PER_SECOND
    elif part == "chosen":
        output = spiking.encode(long, "lif", frames=200)
    elif part.startswith("."):
        write(copy := folder / f"copy{part}", long)
        copy.unlink()
    else:
        output = spiking.encode(long, part)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    seconds, beyond = perf_counter() - started, peak - output.nbytes
    print(
        f"| {part} | {seconds:.2f} | {output.nbytes / 1e6:.0f} | {beyond / 1e6:.0f} |", flush=True
    )


if __name__ == "__main__":
    folder, parts = Path(sys.argv[1]), sys.argv[2:]
    if parts == ["make"]:
        folder.mkdir(parents=True, exist_ok=True)
        make_inputs(folder)
    elif len(parts) == 1:
        run(folder, parts[0])
    else:
        print(
            "| Part | Seconds | Output, MB | Peak memory beyond it, MB |\n|---|--:|--:|--:|",
            flush=True,
        )
        for part in [
            "make",
            *(parts or ["open", "size", "count", "lif", "chosen", ".h5", ".aedat4"]),
        ]:
            subprocess.run([sys.executable, "-m", __spec__.name, str(folder), part], check=True)
