"""`spiking live` over a longer time than the table has.

python -m benchmarks.endurance throughput   # a minute at 12 million events a second
python -m benchmarks.endurance memory       # ten minutes with --view and nine viewers
"""

import sys
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil

from benchmarks.live import model_file, stream_file
from benchmarks.live_server import child, free_port, server


def run_live(stream: Path | str, seconds: int, packet_us: int, viewed: bool) -> None:
    """Run the command. Its summary on standard error gives the events received."""
    model = model_file()
    with server(stream, seconds, packet_us) as (port, outcome), ExitStack() as s:
        page_port, source = free_port(), f"tcp://127.0.0.1:{port}"
        options = ["--source", source, "--json", *["--view", "--port", page_port] * viewed]
        live = s.enter_context(child("spiking.cli", "live", model, *options))
        process, samples = psutil.Process(live.pid), []
        for line, _ in enumerate(iter(live.stdout.readline, "")):
            if viewed and not line:
                s.enter_context(
                    child("benchmarks.live_server", "watch", f"http://127.0.0.1:{page_port}/")
                )
            if line % (4 * seconds) == 40:  # ten times in all
                both = [process, *process.children()]
                used = [(one.memory_info().rss / 2**20, sum(one.cpu_times()[:2])) for one in both]
                samples.append((*np.sum(used, axis=0), perf_counter()))
        assert live.wait() == 0
        total, sent_s = outcome()
    megabytes, busy_s, times = np.transpose(samples)
    cores = np.ptp(busy_s) / np.ptp(times)
    print(f"Sent {total:,} events in {sent_s:.1f} s, and got {line + 1:,} labels.")
    print(
        f"The command and its reader kept {cores:.2f} cores busy. Their MiB: {megabytes.round(1)}"
    )


def throughput(seconds: int = 60) -> None:
    run_live(stream_file(12_000_000), seconds, 1000, viewed=False)


def memory(seconds: int = 600) -> None:
    run_live("blob", seconds, 10_000, viewed=True)


if __name__ == "__main__":
    {"throughput": throughput, "memory": memory}[sys.argv[1]](*map(int, sys.argv[2:]))
