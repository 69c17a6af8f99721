"""Running an experiment's searches and jobs, and storing each one that finishes."""

import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.evaluate.config import config_text
from spiking.evaluate.experiment import Experiment
from spiking.evaluate.fingerprint import versions
from spiking.evaluate.folder import Folder, locked
from spiking.evaluate.job import Job
from spiking.evaluate.records import ModelResult, Run
from spiking.evaluate.results import Results
from spiking.evaluate.tuning import Search, run_searches
from spiking.evaluate.workers import Outcome, on_cluster, outcomes
from spiking.utils.files import PathLike
from spiking.utils.formatting import counted, duration, say
from spiking.utils.progress import console

_UNFINISHED = "it did not finish."


class Interrupted(KeyboardInterrupt):
    """Raised on Ctrl-C during `compare`. `results` holds the models that had finished."""

    def __init__(self, results: Results) -> None:
        super().__init__("The finished models are in this exception's `results`.")
        self.results = results


def run_experiment(
    experiment: Experiment,
    out: PathLike | None,
    *,
    save_models: bool = True,
    tensorboard: bool = False,
) -> Results:
    """Run the jobs that are not yet stored in `out`."""
    if tensorboard and out is None:
        raise SpikingError("TensorBoard's files go into the output folder. Give one as `out`.")
    with nullcontext() if out is None else locked(out) as path:
        folder = Folder(path, experiment.jobs, save_models, tensorboard) if path else None
        return _Runner(experiment, folder).run()


class _Runner:
    def __init__(self, experiment: Experiment, folder: Folder | None) -> None:
        self.experiment, self.folder = experiment, folder
        self.job_counts = Counter(job.name for job in experiment.jobs)
        self.runs: dict[str, dict[tuple[int, int], Run]] = {name: {} for name in self.job_counts}
        self.searches: dict[tuple[str, int], Search] = {}
        parts = experiment.data, experiment.protocol, versions(), experiment.fingerprint
        failures = dict.fromkeys(self.runs, _UNFINISHED)
        self.results = Results(*parts, {}, failures, folder.path if folder else None)
        self.last_error: Exception | None = None

    def run(self) -> Results:
        self._prepare_folder()
        try:
            pending = self._resume(list(self._tuned_jobs()))
            for outcome in outcomes(self._tasks(pending)):
                self.experiment.files.check()
                self._record(outcome)
                del outcome  # free the trained model before the next job
        except KeyboardInterrupt:
            raise Interrupted(self.results) from None
        finally:
            self._write_summary()
        if not self.results.models:
            reasons = "\n".join(f"{name}: {error}" for name, error in self.results.failures.items())
            raise SpikingError(f"No model finished.\n{reasons}") from self.last_error
        return self.results

    def _prepare_folder(self) -> None:
        if self.folder is None:
            return
        request, path = self.experiment.request, self.folder.path
        config = config_text(request, self.experiment.data_digest, path)
        if earlier := self.folder.prepare(self.results.fingerprint, config):
            say(console, f"Moved the previous results in {path} to {earlier}.")
        self._write_summary()

    def _tuned_jobs(self) -> Iterator[Job]:
        """The jobs with their chosen settings. Each fold chooses once, for all the seeds."""
        jobs, spaces = self.experiment.jobs, self.experiment.spaces
        for job in (job for job in jobs if job.name in spaces and not job.repeat):
            title, trials = self._title(job, has_seed=False), self.experiment.request.trials
            self.searches[job.name, job.fold] = Search(job, title, spaces[job.name], trials)
        run_searches(list(self.searches.values()), self.folder, self.experiment.files.check)
        for job in jobs:
            try:
                search = self.searches.get((job.name, job.fold))
                yield search.applied_to(job) if search else job
            except SpikingError as error:
                self.last_error, self.results.failures[job.name] = error, str(error)

    def _resume(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Restore the stored runs, and return the jobs that remain."""
        if self.folder is None:
            return jobs
        pending = []
        for job in jobs:
            if run := self.folder.restore(job):
                self._add(job, run)
            else:
                pending.append(job)
        if reused := len(jobs) - len(pending):
            say(console, f"Reusing {counted(reused, 'finished run')} of {len(jobs)}.")
        self._write_summary()
        return pending

    def _tasks(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Any]]:
        folder = self.folder
        for job in (job for job in jobs if self.results.failures[job.name] == _UNFINISHED):
            # A worker may not see the folder, so its logs are written when its run is stored.
            logs = folder.logs(job) if folder and not on_cluster() else ()
            if job.training and not (console.is_terminal or on_cluster()):
                say(console, f"Training {self._title(job)}")
            saves = folder is not None and folder.save_models
            yield job, replace(job, returns_model=saves, callbacks=logs).run

    def _record(self, outcome: Outcome[Job]) -> None:
        job, error = outcome.key, outcome.error
        if error is not None:  # the other models still run
            self.last_error, self.results.failures[job.name] = error, _describe_error(error)
            say(console, f"{self._title(job)}: failed")
            return
        run, model = outcome.value
        run.machine += " (a Dask worker)" * on_cluster()
        self._add(job, self.folder.store(job, run, model) if self.folder else run)
        accuracy = np.mean(np.searchsorted(job.classes, job.test.labels) == run.predicted)
        training = f" after {duration(run.fit_seconds)} of training" if job.training else ""
        say(console, f"{self._title(job)}: {accuracy:.1%}{training}")
        if job.name in self.results.models:
            self._write_summary()

    def _add(self, job: Job, run: Run) -> None:
        own, results = self.runs[job.name], self.results
        search = None if job.repeat else self.searches.get((job.name, job.fold))
        own[job.repeat, job.fold] = replace(run, trials=search.trials) if search else run
        if len(own) == self.job_counts[job.name]:
            model = self.experiment.request.models[job.name]
            result = ModelResult.of(model, [own[key] for key in sorted(own)], results.protocol)
            finished = results.models | {job.name: result}
            results.models = {name: finished[name] for name in self.runs if name in finished}
            del results.failures[job.name]

    def _title(self, job: Job, has_seed: bool = True) -> str:
        folds = len(self.results.protocol.fold_sizes)
        title = job.name if folds == 1 else f"{job.name}, fold {job.fold + 1} of {folds}"
        return title + f", seed {job.seed}" * (has_seed and self.job_counts[job.name] > folds)

    def _write_summary(self) -> None:
        if self.folder:
            self.folder.write_summary(self.results)


def _describe_error(error: Exception) -> str:
    if isinstance(error, SpikingError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
