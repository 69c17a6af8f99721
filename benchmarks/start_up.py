"""The start-up time of commands, and a check that a new process recompiles no kernel."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from numba.core.event import install_timer

import spiking
from benchmarks.inputs import manifest, new_folder, ring
from benchmarks.table import Figure
from benchmarks.timing import commanded, launch


def start_up_times(_: Path | None) -> Iterator[Figure]:
    spiking.write(path := new_folder() / "events.aedat4", ring("small"))
    yield commanded("`spiking --help` (aim: 300)", "small", "--help", repeats=3)
    yield commanded("`spiking info FILE` (aim: 1,000)", "small", "info", path, repeats=3)
    from benchmarks.models import saved

    clip = next(manifest("small").parent.glob("*.aedat"))
    arguments = "predict", saved("snn"), clip
    yield commanded("`spiking predict` on one file (aim: 1,200)", "small", *arguments, repeats=3)
    scripts = {
        "ours": "import spiking; spiking.read({!r})",
        "aedat": "import aedat; list(aedat.Decoder({!r}))",
    }
    runs = {
        name: min(launch(sys.executable, "-c", script.format(str(path))) for _ in range(3))
        for name, script in scripts.items()
    }
    times = {name: seconds for name, (seconds, _) in runs.items()}
    yield Figure("a script that reads one file", "small", times, runs["ours"][1])


def run_every_kernel() -> None:
    """Run the kernels of every package on the smallest inputs."""
    from benchmarks import filters, models, readers
    from hw.loihi.deployment import deploy
    from spiking.encoders import ENCODERS
    from spiking.transforms import Filters

    events, data = ring("small"), spiking.dataset(manifest("small"))
    for kind, described in readers.FORMATS.items():
        for layout in described.savers:
            next(readers.files(kind, layout, None))
    for name in ENCODERS:
        spiking.encode(events, name)
    for name in filters.WORK:
        Filters(**{name: filters.setting_and_peer(name, *events.sensor[:2])[0]})(events)
    for name in ("sfnn", "spa", "hats", "boe-svm", "boe-forest", "snn"):
        model = models.fitted(name, "small")
        model.stream().push(data.recordings[0].events())
    deploy(model, data)


def recompilations(_: Path | None) -> Iterator[Figure]:
    def seconds() -> float:
        return float(subprocess.check_output([sys.executable, "-m", __name__]))

    yield Figure(
        "compiling again in a later run (aim: 0)", "small", {"ours": seconds() and seconds()}
    )


FEATURES = {"start": start_up_times, "kernels": recompilations}

if __name__ == "__main__":
    compile_seconds: list[float] = []
    with install_timer("numba:run_pass", compile_seconds.append):
        run_every_kernel()
    print(sum(compile_seconds))
