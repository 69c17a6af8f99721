"""Detecting changes to the files that a comparison reads."""

import os
from collections.abc import Iterable
from pathlib import Path

from spiking.data import Recording
from spiking.errors import SpikingError
from spiking.models import Classifier
from spiking.utils.hashing import digest


class InputFiles:
    """A snapshot of the files' statuses. After a change, the runs' keys no longer describe them."""

    def __init__(self, recordings: Iterable[Recording], models: Iterable[Classifier]) -> None:
        paths = {path for model in models for path in setting_paths(model) if path.is_file()}
        generated = set()
        for recording in recordings:
            sources = recording.path, *recording.frame_sources.values()
            paths.update(Path(source) for source in sources if isinstance(source, str))
            if recording.path is None:
                generated.add(Path(recording.source))
        # A generated clip's source may name its file, as in tonic, or its image without the suffix.
        for folder in {source.parent for source in generated if source.is_absolute()}:
            paths.update(
                file for file in files_at(folder) if {file, file.with_suffix("")} & generated
            )
        files = sorted(str(file) for path in paths for file in files_at(path))
        self._statuses = {file: _status(file) for file in files}
        self.digest = digest(self._statuses)

    def check(self) -> None:
        for file, status in self._statuses.items():
            if _status(file) != status:
                raise SpikingError(
                    f"{file} changed during the comparison, so the current run was discarded. "
                    "Run it again once the files have stopped changing."
                )


def setting_paths(model: Classifier) -> list[Path]:
    """The paths among the parameters, such as pretrained weights. A checkpoint is an output."""
    values = (model.get_params(deep=False) | {"checkpoint": None}).values()
    named = (one for one in values if isinstance(one, str | os.PathLike))
    return [Path(one) for one in named if os.path.exists(one)]  # noqa: PTH110


def files_at(path: Path) -> list[Path]:
    """The visible entries of a folder, or else the path itself."""
    return sorted(path.glob("[!.]*")) if os.path.isdir(path) else [path]  # noqa: PTH112


def _status(file: str) -> tuple[int, ...] | None:
    """Include the change time, which also reveals a file that was edited and then restored."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
