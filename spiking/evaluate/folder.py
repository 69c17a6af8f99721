"""The output folder of a comparison. It stores each finished run and overwrites no other results.

results.json, results.csv, results.tex    the summary
experiment.toml                           what to run again
models/NAME.safetensors                   a trained model; NAME-fold1, NAME-seed0 and so on
logs/NAME.epochs.csv, tensorboard/NAME    its training
runs/NAME.run.json                        that run's measurements, its key and a hash of its model
runs/trials/KEY.json                      the score of one candidate of a search
figures/                                  the report's figures
earlier/1, earlier/2, ...                 previous comparisons, in the same layout
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import msgspec

from spiking.errors import SpikingError, import_optional
from spiking.evaluate import summary
from spiking.evaluate.config import CONFIG
from spiking.evaluate.job import NOT_SAVED, Job
from spiking.evaluate.records import Run, Trial
from spiking.evaluate.results import FIGURES, FORMAT_VERSION, REPORT, Results, json_text
from spiking.models.file import SavedModel, write_model
from spiking.utils.epochs import Callback, CSVLog, TensorBoardLog
from spiking.utils.files import PathLike, file_name, listed_files, locking, replacing, write_text
from spiking.utils.hashing import digest, file_sha256

_SUMMARIES = ("results.json", "results.csv", "results.tex", REPORT, CONFIG)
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

    def __init__(
        self, path: Path, jobs: Sequence[Job], save_models: bool, tensorboard: bool
    ) -> None:
        self.path, self.save_models, self._tensorboard = path, save_models, tensorboard
        self._logged: set[Path] = set()
        if tensorboard:
            import_optional("tensorboard", "tensorboard")
        self._stems = _stems(jobs)
        self._records: dict[str, tuple[Path, _Record]] = {}

    def prepare(self, fingerprint: str, config: str) -> Path | None:
        """Move a different comparison's files into `earlier/`, and return their new folder."""
        moved_to = None if self._has_results(fingerprint) else self._archive()
        if not (self.path / CONFIG).exists():  # one that is there may hold the user's comments
            write_text(self.path / CONFIG, config)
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

    def logs(self, job: Job) -> list[Callback]:
        """The callbacks that log a job's training."""
        record = self._run_path(job)
        self._logged.add(record)
        logs: list[Callback] = [CSVLog(_log_path(record))]
        return [*logs, TensorBoardLog(_tensorboard_path(record))] if self._tensorboard else logs

    def restore_trial(self, key: str) -> Trial | None:
        with suppress(OSError, msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(self._trial_path(key).read_bytes(), type=Trial)
        return None

    def store_trial(self, key: str, trial: Trial) -> None:
        write_text(self._trial_path(key), json_text(trial))

    def write_summary(self, results: Results) -> None:
        write_text(self.path / "results.json", results.json())
        parts = results.models, results.protocol, results.data
        write_text(self.path / "results.csv", summary.metrics_table(*parts).csv())
        write_text(self.path / "results.tex", summary.latex(*parts))

    def _run_path(self, job: Job) -> Path:
        return self.path / "runs" / (self._stems[job.name, job.fold, job.repeat] + _RECORD_SUFFIX)

    def _trial_path(self, key: str) -> Path:
        return self.path / "runs" / "trials" / f"{key}.json"

    def _own_records(self) -> list[Path]:
        return list(self.path.glob(f"runs/*{_RECORD_SUFFIX}"))

    def _write(self, job: Job, run: Run, model_sha256: str | None) -> Run:
        record = msgspec.structs.asdict(_Record(FORMAT_VERSION, run, model_sha256))
        write_text(path := self._run_path(job), json_text(record))
        if path not in self._logged:  # it was trained earlier, or on a worker
            wanted = _log_path(path), _tensorboard_path(path)
            for log, target in zip(self.logs(job), wanted, strict=False):
                for row in () if target.exists() else run.history:
                    log({name: value for name, value in row.items() if value is not None})
        return run

    def _has_results(self, fingerprint: str) -> bool:
        with suppress(SpikingError):
            return Results.load(self.path).fingerprint == fingerprint
        return False

    def _archive(self) -> Path | None:
        # Move single files, since the user may keep other things in this folder or in `models`.
        planned = [self.path / "runs" / (stem + _RECORD_SUFFIX) for stem in self._stems.values()]
        records = [*self._own_records(), *planned]
        places = _model_path, _log_path, _tensorboard_path
        owned = [*records, *(place(record) for place in places for record in records)]
        owned += [*(self.path / name for name in _SUMMARIES), *listed_files(self.path / FIGURES)]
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


def _stems(jobs: Sequence[Job]) -> dict[tuple[str, int, int], str]:
    has_folds, repeated = any(job.fold for job in jobs), {job.name for job in jobs if job.repeat}
    stems, taken = {}, set()
    for job in jobs:
        suffix = f"-fold{job.fold + 1}" * has_folds + f"-seed{job.seed}" * (job.name in repeated)
        stem = file_name(job.name) + suffix
        if stem.casefold() in taken:
            stem = f"{file_name(job.name)}-{digest(job.name)[:8]}{suffix}"
        taken.add(stem.casefold())
        stems[job.name, job.fold, job.repeat] = stem
    return stems


def _beside(folder: str, suffix: str, record: Path) -> Path:
    return record.parents[1] / folder / (record.name.removesuffix(_RECORD_SUFFIX) + suffix)


_model_path = partial(_beside, "models", ".safetensors")
_log_path = partial(_beside, "logs", ".epochs.csv")
_tensorboard_path = partial(_beside, "tensorboard", "")
