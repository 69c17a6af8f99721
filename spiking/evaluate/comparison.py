"""`compare`: train and test several models on the same folds, and store each finished run."""

import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from spiking.data import Dataset, dataset
from spiking.errors import SpikingError
from spiking.evaluate.experiment import Experiment, Models, make_experiment, named_models
from spiking.evaluate.fingerprint import versions
from spiking.evaluate.folder import Folder, locked
from spiking.evaluate.job import Job
from spiking.evaluate.records import ModelResult, Run
from spiking.evaluate.results import Results
from spiking.evaluate.workers import Outcome, on_cluster, outcomes
from spiking.utils.files import PathLike
from spiking.utils.formatting import counted, duration, say
from spiking.utils.hashing import digest
from spiking.utils.progress import console

_UNFINISHED = "it did not finish."


class Interrupted(KeyboardInterrupt):
    """Raised on Ctrl-C during `compare`. `results` holds the models that had finished."""

    def __init__(self, results: Results) -> None:
        super().__init__("The finished models are in this exception's `results`.")
        self.results = results


def compare(
    data: Dataset | PathLike = "digits",
    models: Models = ("snn", "cnn"),
    *,
    test: Dataset | PathLike | None = None,
    folds: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    costs: bool = True,
) -> Results:
    """Train and test several models on the same splits of a data set.

    A model that fails is listed in `Results.failures`; it is an error only if all of them fail.
    Inside `spiking.cluster`, the runs are distributed over Dask workers.

    Parameters
    ----------
    data : Dataset, str or Path
        A data set, or anything that `spiking.dataset` opens.
    models : sequence of str, or mapping of str to Classifier
        Model names, or untrained models under names of your choice. Objects are cloned, and keep
        their own seed.
    test : Dataset, str or Path, optional
        A separate test set.
    folds : int, optional
        The number of cross-validation folds. By default there is one split.
    seed : int
        Seeds the split, and each model that is given by name.
    out : str or Path, optional
        A folder for the results and the trained models. A run that is stored there is reused if
        its data, split, settings and code are unchanged.
    costs : bool
        Whether to measure operations, latency and accuracy against time.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = spiking.compare("recordings/", ["snn", "cnn"], folds=5, out="results/first")
    >>> spiking.write_report(results)
    """
    named = named_models(models, seed)
    data, test = dataset(data), None if test is None else dataset(test)
    experiment = make_experiment(data, named, test=test, folds=folds, seed=seed, costs=costs)
    return run_experiment(experiment, out)


def run_experiment(
    experiment: Experiment, out: PathLike | None, *, save_models: bool = True
) -> Results:
    """Run the jobs that are not yet stored in `out`."""
    with nullcontext() if out is None else locked(out) as path:
        return _Runner(experiment, path, save_models).run()


class _Runner:
    def __init__(self, experiment: Experiment, path: Path | None, save_models: bool) -> None:
        data, protocol, self.jobs, self.files = experiment
        self.folds = len(protocol.fold_sizes)
        self.folder = None if path is None else Folder(path, self.jobs, save_models)
        self.runs: dict[str, dict[int, Run]] = {job.name: {} for job in self.jobs}
        fingerprint = digest([(job.name, job.key) for job in self.jobs])
        failures = dict.fromkeys(self.runs, _UNFINISHED)
        self.results = Results(data, protocol, versions(), fingerprint, {}, failures, path)
        self.last_error: Exception | None = None

    def run(self) -> Results:
        pending = (job for job in self._resume() if self.results.failures[job.name] == _UNFINISHED)
        saves = self.folder is not None and self.folder.save_models
        tasks = ((job, replace(job, returns_model=saves).run) for job in pending)
        try:
            for outcome in outcomes(tasks):
                self.files.check()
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

    def _resume(self) -> Sequence[Job]:
        """Restore the stored runs, and return the jobs that remain."""
        if self.folder is None:
            return self.jobs
        if earlier := self.folder.prepare(self.results.fingerprint):
            say(console, f"Moved the previous results in {self.folder.path} to {earlier}.")
        pending = []
        for job in self.jobs:
            if run := self.folder.restore(job):
                self._add(job, run)
            else:
                pending.append(job)
        if reused := len(self.jobs) - len(pending):
            say(console, f"Reusing {counted(reused, 'finished run')} of {len(self.jobs)}.")
        self._write_summary()
        return pending

    def _record(self, outcome: Outcome[Job]) -> None:
        job, error = outcome.key, outcome.error
        title = job.name if self.folds == 1 else f"{job.name}, fold {job.fold + 1} of {self.folds}"
        if error is not None:  # the other models still run
            self.last_error, self.results.failures[job.name] = error, _describe_error(error)
            say(console, f"{title}: failed")
            return
        run, model = outcome.value
        run.machine += " (a Dask worker)" * on_cluster()
        self._add(job, self.folder.store(job, run, model) if self.folder else run)
        accuracy = np.mean(np.searchsorted(job.classes, job.test.labels) == run.predicted)
        say(console, f"{title}: {accuracy:.1%} after {duration(run.fit_seconds)} of training")
        if job.name in self.results.models:
            self._write_summary()

    def _add(self, job: Job, run: Run) -> None:
        own, results = self.runs[job.name], self.results
        own[job.fold] = run
        if len(own) == self.folds:
            runs = [own[fold] for fold in range(self.folds)]
            finished = results.models | {
                job.name: ModelResult.of(job.model, runs, results.protocol)
            }
            results.models = {name: finished[name] for name in self.runs if name in finished}
            del results.failures[job.name]

    def _write_summary(self) -> None:
        if self.folder:
            self.folder.write_summary(self.results)


def _describe_error(error: Exception) -> str:
    if isinstance(error, SpikingError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
