"""Writing a deployment's folder."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Any

from spiking.errors import SpikingError
from spiking.evaluate.results import FIGURES, REPORT, json_text
from spiking.report import Page
from spiking.report.figure_files import figure_files
from spiking.utils.files import replace_files, replacing

SUMMARY = "deploy.json"


def check_folder(folder: Path, target: str, files: Iterable[str]) -> None:
    """Refuse to overwrite anything but an earlier deployment for the same target."""
    if folder.exists() and not folder.is_dir():
        raise SpikingError(f"{folder} is a file. Name a folder to write to.")
    with suppress(OSError, ValueError, TypeError):
        earlier = json.loads((folder / SUMMARY).read_bytes())
        is_ours = {"format_version", "host_stages"} <= set(earlier)
        if is_ours and earlier.get("target", "loihi") == target:
            return
    if existing := [name for name in (SUMMARY, *files, REPORT) if (folder / name).exists()]:
        raise SpikingError(
            f"{folder} holds a {existing[0]} that is not from a deployment for this chip. Choose "
            "another folder."
        )


def write_folder(
    folder: Path, summary: dict[str, Any], report: Page, write_own: Callable[[Path], None]
) -> None:
    """Every file is made before any is replaced, so a failure does not mix two deployments."""
    with TemporaryDirectory() as name:
        staging = Path(name)
        (staging / SUMMARY).write_text(json_text(summary))
        write_own(staging)
        report.write(staging / REPORT)
        figures = figure_files(report)
        for file in sorted(staging.iterdir()):
            with replacing(folder / file.name) as draft:
                copyfile(file, draft)
    replace_files(folder / FIGURES, figures)
