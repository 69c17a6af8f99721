"""Writing the deployment folder."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from hw.common import folder as common
from hw.loihi.chip import ChipNetwork
from hw.loihi.conversion import ChipModel
from hw.loihi.lava import SCRIPTS
from hw.loihi.netx import write_netx
from hw.loihi.report import page

FILES = ("network.net", "run_network.py", "example.npz")


def format_version(network: ChipNetwork) -> int:
    """That of deploy.json. In version 1, every layer is a feed-forward one of LIF neurons."""
    return 1 if network.resets_itself else 2


def write_folder(
    folder: Path, converted: ChipModel, summary: dict[str, Any], example: np.ndarray
) -> None:
    spikes = converted.simulator.run(example)[-1].spikes
    flat = spikes.reshape(*spikes.shape[:2], converted.network.layers[-1].neurons)

    def write_own(staging: Path) -> None:
        write_netx(converted.network, staging / "network.net", summary["classes"])
        shutil.copyfile(SCRIPTS / "run_network.py", staging / "run_network.py")
        np.savez_compressed(staging / "example.npz", inputs=example, spikes=flat)

    common.write_folder(folder, summary, page(summary), write_own)
