"""Time and peak memory, of calls and of commands. Memory is read from Linux's /proc."""

import ctypes
import gc
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter

from benchmarks.table import Figure, Size

Call = Callable[[], object]

SPIKING = Path(sys.executable).with_name("spiking")
# A child inherits its parent's peak memory, so it is started from a small launcher process.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def race(candidates: Mapping[str, Call], seconds: float = 1.0) -> dict[str, float]:
    """Each candidate's best time in seconds, after a warm-up call.

    They alternate for three rounds, so that changes in machine load affect all alike. Each gets
    about `seconds` in total, and at least one call per round.
    """
    rounds = 3
    for call in candidates.values():
        call()
    best = dict.fromkeys(candidates, float("inf"))
    for _ in range(rounds):
        for name, call in candidates.items():
            turn_ends = perf_counter() + seconds / rounds
            finished = 0.0
            while finished < turn_ends:
                started = perf_counter()
                call()
                finished = perf_counter()
                best[name] = min(best[name], finished - started)
    return best


def once(call: Call) -> tuple[float, float]:
    """One call's time in seconds, and its peak added memory in MB, including the result."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call could reuse freed memory, unseen
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, started = _peak_megabytes(), perf_counter()
    result = call()
    seconds, peak = perf_counter() - started, _peak_megabytes()
    del result
    return seconds, peak - before


def raced(
    work: str, size: Size, ours: Call, peers: Mapping[str, Call], seconds: float = 0.1
) -> Figure:
    """Time a short call repeatedly against its peers, and measure its memory."""
    times = race({"ours": ours, **peers}, seconds)
    held = ours()  # occupies the freed memory of worker threads, which cannot be trimmed
    megabytes = once(ours)[1]
    del held
    return Figure(work, size, times, megabytes)


def single(work: str, size: Size, ours: Call) -> Figure:
    """Time one long call that has no peer. Its kernels must already be loaded."""
    seconds, megabytes = once(ours)
    return Figure(work, size, {"ours": seconds}, megabytes)


def launch(*command: object) -> tuple[float, float]:
    """A program's seconds from start to exit, and its peak megabytes."""
    done = subprocess.run(
        [sys.executable, "-Sc", _LAUNCHER, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    seconds, kibibytes = map(float, done.stdout.split())
    return seconds, kibibytes * 1024 / 1e6


def commanded(work: str, size: Size, *arguments: object, repeats: int = 1) -> Figure:
    """Time the `spiking` command with these arguments."""
    seconds, megabytes = min(launch(SPIKING, *arguments) for _ in range(repeats))
    return Figure(work, size, {"ours": seconds}, megabytes)


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def print_header() -> None:
    print("| Work | Ours, ms | Fastest peer | Its ms | Ratio |\n|---|--:|---|--:|--:|")


def print_row(work: str, times: Mapping[str, float]) -> None:
    """One Markdown row that sets `times["ours"]` against the fastest of the others."""
    peer = min(times.keys() - {"ours"}, key=times.__getitem__)
    ours_ms, peer_ms = times["ours"] * 1e3, times[peer] * 1e3
    print(
        f"| {work} | {ours_ms:.4g} | {peer} | {peer_ms:.4g} | {peer_ms / ours_ms:.1f} |", flush=True
    )
