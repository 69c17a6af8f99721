"""The output folder of a comparison. It stores each finished run and overwrites no other results.

results.json, results.csv, results.tex    the summary
models/NAME.safetensors                   a trained model; NAME-fold1 and so on with folds
runs/NAME.run.json                        that run's measurements, its key and a hash of its model
earlier/1, earlier/2, ...                 previous comparisons, in the same layout
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec

from spiking.errors import SpikingError
from spiking.evaluate import summary
from spiking.evaluate.job import NOT_SAVED, Job
from spiking.evaluate.records import Run
from spiking.evaluate.results import FORMAT_VERSION, REPORT, Results, json_text
from spiking.models.file import SavedModel, write_model
from spiking.utils.files import PathLike, locking, replacing, write_text
from spiking.utils.hashing import digest, file_sha256

_SUMMARIES = ("results.json", "results.csv", "results.tex", REPORT)
_RECORD_SUFFIX = ".run.json"
# A path with one of these suffixes was meant as a file. Others, as in "lr0.01", suit a folder.
_FILE_SUFFIX = r"\.(html?|json|csv|tsv|tex|pdf|xlsx?|docx?|md|txt|png|jpe?g|svg|zip|safetensors)"


class _Record(msgspec.Struct):
    format_version: int
    run: Run
    model_sha256: str | None


@contextmanager
def locked(path: PathLike) -> Iterator[Path]:
    """Create the folder and lock it against other comparisons."""
    folder = Path(path)
    if re.fullmatch(_FILE_SUFFIX, folder.suffix.lower()) and not folder.is_dir():
        raise SpikingError(
            f"--out takes a folder, not {folder}. The report and the tables are written inside it."
        )
    with locking(folder / "runs" / ".lock", folder, "comparison"):
        yield folder


class Folder:
    """Stores and restores the runs of `jobs`, and their trained models if `save_models`."""

    def __init__(self, path: Path, jobs: Sequence[Job], save_models: bool) -> None:
        self.path, self.save_models = path, save_models
        self._stems = _stems(jobs)
        self._records: dict[str, tuple[Path, _Record]] = {}

    def prepare(self, fingerprint: str) -> Path | None:
        """Move a different comparison's files into `earlier/`, and return their new folder."""
        moved_to = None if self._has_results(fingerprint) else self._archive()
        for path in (*self.path.glob(f"earlier/*/runs/*{_RECORD_SUFFIX}"), *self._own_records()):
            with suppress(OSError, msgspec.DecodeError, UnicodeError):  # its run is repeated
                record = msgspec.json.decode(path.read_bytes(), type=_Record)
                if record.format_version == FORMAT_VERSION:
                    self._records[record.run.key] = path, record
        return moved_to

    def restore(self, job: Job) -> Run | None:
        """Return the stored run with this job's key, unless its model is missing or changed."""
        if job.key not in self._records:
            return None
        path, record = self._records[job.key]
        if not self.save_models:
            return self._write(job, record.run, None)
        source, target = _model_path(path), _model_path(self._run_path(job))
        if not source.is_file() or file_sha256(source) != record.model_sha256:
            return None
        if source != target:
            with replacing(target) as draft:
                shutil.copyfile(source, draft)
        run = replace(record.run, model_file=f"models/{target.name}")
        return self._write(job, run, record.model_sha256)

    def store(self, job: Job, run: Run, model: SavedModel | None) -> Run:
        target = _model_path(self._run_path(job))
        try:
            if model is not None:
                write_model(target, model)
                run.model_file = f"models/{target.name}"
        except Exception as error:  # keep the scores of a model that has no file form
            if isinstance(error.__cause__, OSError):  # the disk is at fault, not the model
                raise
            run.notes.append(f"{NOT_SAVED}: {error}")
        return self._write(job, run, run.model_file and file_sha256(target))

    def write_summary(self, results: Results) -> None:
        write_text(self.path / "results.json", results.json())
        parts = results.models, results.protocol, results.data
        write_text(self.path / "results.csv", summary.csv(*parts))
        write_text(self.path / "results.tex", summary.latex(*parts))

    def _run_path(self, job: Job) -> Path:
        return self.path / "runs" / (self._stems[job.name, job.fold] + _RECORD_SUFFIX)

    def _own_records(self) -> list[Path]:
        return list(self.path.glob(f"runs/*{_RECORD_SUFFIX}"))

    def _write(self, job: Job, run: Run, model_sha256: str | None) -> Run:
        record = msgspec.structs.asdict(_Record(FORMAT_VERSION, run, model_sha256))
        write_text(self._run_path(job), json_text(record))
        return run

    def _has_results(self, fingerprint: str) -> bool:
        with suppress(SpikingError):
            return Results.load(self.path).fingerprint == fingerprint
        return False

    def _archive(self) -> Path | None:
        # Move single files, since the user may keep other things in this folder or in `models`.
        planned = [self.path / "runs" / (stem + _RECORD_SUFFIX) for stem in self._stems.values()]
        records = [*self._own_records(), *planned]
        owned = [*records, *map(_model_path, records), *(self.path / name for name in _SUMMARIES)]
        present = [path for path in dict.fromkeys(owned) if path.exists()]
        if not present:
            return None
        candidates = (self.path / "earlier" / str(number) for number in count(1))
        earlier = next(folder for folder in candidates if not folder.exists())
        for path in present:
            target = earlier / path.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        return earlier


def file_name(text: str) -> str:
    """Turn `text` into a file name that is valid on any system."""
    return re.sub(r"[^\w.=+-]+", "_", text).strip("._")[:48] or "unnamed"


def _stems(jobs: Sequence[Job]) -> dict[tuple[str, int], str]:
    has_folds = any(job.fold for job in jobs)
    stems, taken = {}, set()
    for job in jobs:
        suffix = f"-fold{job.fold + 1}" if has_folds else ""
        stem = file_name(job.name) + suffix
        if stem.casefold() in taken:
            stem = f"{file_name(job.name)}-{digest(job.name)[:8]}{suffix}"
        taken.add(stem.casefold())
        stems[job.name, job.fold] = stem
    return stems


def _model_path(record: Path) -> Path:
    return record.parents[1] / "models" / f"{record.name.removesuffix(_RECORD_SUFFIX)}.safetensors"
