"""The folder of a comparison, which keeps each finished run and never overwrites other results.

results.json, results.csv, results.tex    the summary
models/NAME.safetensors                   a trained model; NAME-fold1 and so on with folds
runs/NAME.run.json                        what that model's run measured, and its key
earlier/1, earlier/2, ...                 other comparisons that were here, laid out alike
"""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from spiking.errors import SpikingError
from spiking.evaluate.fingerprint import digest
from spiking.evaluate.job import Job, Packed
from spiking.evaluate.results import FORMAT_VERSION, REPORT, Results, Run, json_text
from spiking.evaluate.summary import latex, number_table
from spiking.models import Classifier
from spiking.utils.files import PathLike, replacing, write_text

_SUMMARIES = ("results.json", "results.csv", "results.tex", REPORT)
_RECORD = ".run.json"


@contextmanager
def locked(path: PathLike) -> Iterator[Path]:
    """Make the folder, and keep other comparisons out of it."""
    folder = Path(path)
    lock = FileLock(folder / "runs" / ".lock", timeout=0)
    try:
        (folder / "runs").mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise SpikingError(
            f"Another comparison is writing to {folder}. Wait, or choose another folder."
        ) from error
    except OSError as error:
        raise SpikingError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        ) from error
    try:
        yield folder
    finally:
        lock.release()


class Folder:
    """Where `jobs` keep their runs."""

    def __init__(self, path: Path, jobs: Sequence[Job]) -> None:
        self.path = path
        self._stems = _stems(jobs)
        self._records: dict[str, tuple[Path, Run]] = {}

    def prepare(self, fingerprint: str) -> Path | None:
        """Move any other comparison's files out of the way, and say where to."""
        moved_to = None if self._holds(fingerprint) else self._set_aside()
        for record in (*self.path.glob(f"earlier/*/runs/*{_RECORD}"), *self._own_records()):
            if run := _read_run(record):
                self._records[run.key] = record, run
        return moved_to

    def recall(self, job: Job) -> Run | None:
        """The stored run with this job's key, if its trained model is still there too."""
        if job.key not in self._records:
            return None
        record, run = self._records[job.key]
        source = _model_beside(record)
        if run.model_file is None or not source.is_file():
            return None
        if source != (target := _model_beside(self._record(job))):
            with replacing(target) as draft:
                shutil.copyfile(source, draft)
        return self._write(job, replace(run, model_file=f"models/{target.name}"))

    def keep(self, job: Job, run: Run, model: Classifier | Packed) -> Run:
        target = _model_beside(self._record(job))
        try:
            model.save(target)
            run.model_file = f"models/{target.name}"
        except Exception as error:  # the scores are worth keeping even so
            run.notes.append(f"The trained model could not be saved: {error}")
        return self._write(job, run)

    def summarise(self, results: Results) -> None:
        write_text(self.path / "results.json", results.json())
        write_text(self.path / "results.csv", number_table(results).csv())
        write_text(self.path / "results.tex", latex(results))

    def _record(self, job: Job) -> Path:
        return self.path / "runs" / (self._stems[job.name, job.fold] + _RECORD)

    def _own_records(self) -> list[Path]:
        return list(self.path.glob(f"runs/*{_RECORD}"))

    def _write(self, job: Job, run: Run) -> Run:
        write_text(self._record(job), json_text({"format_version": FORMAT_VERSION, "run": run}))
        return run

    def _holds(self, fingerprint: str) -> bool:
        with suppress(SpikingError):
            return Results.load(self.path).fingerprint == fingerprint
        return False

    def _set_aside(self) -> Path | None:
        # File by file, since the folder may be the user's own, with a `models` of its own.
        planned = [self.path / "runs" / (stem + _RECORD) for stem in self._stems.values()]
        records = [*self._own_records(), *planned]
        owned = [*records, *map(_model_beside, records), *(self.path / name for name in _SUMMARIES)]
        present = [path for path in dict.fromkeys(owned) if path.exists()]
        if not present:
            return None
        places = (self.path / "earlier" / str(number) for number in count(1))
        earlier = next(place for place in places if not place.exists())
        for path in present:
            target = earlier / path.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        return earlier


def file_name(text: str) -> str:
    """`text` made safe as a file's name on any system."""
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


def _model_beside(record: Path) -> Path:
    return record.parents[1] / "models" / f"{record.name.removesuffix(_RECORD)}.safetensors"


def _read_run(record: Path) -> Run | None:
    """A damaged record only means training again."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(record.read_bytes())
        if stored["format_version"] == FORMAT_VERSION:
            return msgspec.convert(stored["run"], Run)
    return None
