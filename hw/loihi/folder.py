"""Writing the deployment folder."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hw.loihi.chip import ChipNetwork
from hw.loihi.conversion import ChipModel
from hw.loihi.lava import SCRIPTS
from hw.loihi.netx import write_netx
from hw.loihi.report import page
from spiking.errors import SpikingError
from spiking.evaluate.results import FIGURES, json_text
from spiking.report.figure_files import figure_files
from spiking.utils.files import replace_files, replacing

FILES = ("deploy.json", "network.net", "run_network.py", "example.npz", "report.html")


def format_version(network: ChipNetwork) -> int:
    """That of deploy.json. In version 1, every layer is a feed-forward one of LIF neurons."""
    return 1 if network.resets_itself else 2


def check_folder(folder: Path) -> None:
    """Refuse to overwrite anything but an earlier deployment."""
    if folder.exists() and not folder.is_dir():
        raise SpikingError(f"{folder} is a file. Name a folder to write to.")
    with suppress(OSError, ValueError, TypeError):
        if {"format_version", "host_stages"} <= set(json.loads((folder / FILES[0]).read_bytes())):
            return
    if existing := [name for name in FILES if (folder / name).exists()]:
        raise SpikingError(
            f"{folder} holds a {existing[0]} that is not from a deployment. Choose another folder."
        )


def write_folder(
    folder: Path, converted: ChipModel, summary: dict[str, Any], example: np.ndarray
) -> None:
    """Every file is made before any is replaced, so a failure does not mix two deployments."""
    spikes = converted.simulator.run(example)[-1].spikes
    flat = spikes.reshape(*spikes.shape[:2], converted.network.layers[-1].neurons)
    with TemporaryDirectory() as name:
        staging = Path(name)
        (staging / "deploy.json").write_text(json_text(summary))
        write_netx(converted.network, staging / "network.net", summary["classes"])
        shutil.copyfile(SCRIPTS / "run_network.py", staging / "run_network.py")
        np.savez_compressed(staging / "example.npz", inputs=example, spikes=flat)
        report = page(summary)
        report.write(staging / "report.html")
        figures = figure_files(report)
        for file in FILES:
            with replacing(folder / file) as draft:
                shutil.copyfile(staging / file, draft)
    replace_files(folder / FIGURES, figures)
