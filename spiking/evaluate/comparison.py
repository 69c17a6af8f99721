"""`compare`: every model on the same folds, with each finished run kept."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spiking.data import Dataset, dataset
from spiking.errors import SpikingError
from spiking.evaluate.fingerprint import digest, versions
from spiking.evaluate.folder import Folder, locked
from spiking.evaluate.job import Job
from spiking.evaluate.plan import Models, Plan, make_plan, named_models
from spiking.evaluate.results import ModelResult, Results, Run
from spiking.evaluate.workers import Outcome, on_cluster, outcomes
from spiking.utils.files import PathLike
from spiking.utils.formatting import counted, duration, say
from spiking.utils.progress import console

_UNFINISHED = "it did not finish."


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `compare`. `results` holds the models that had finished."""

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
    """Train and test `models` on the same splits of `data`.

    `models` are names, or a mapping from a name of your choice to a Classifier, which keeps its own
    seed and is itself left untrained. `out` is a folder for the results and the trained models;
    runs stored there with the same data, split, settings and code are not repeated. A model that
    fails is listed in `Results.failures`; only if all fail is that an error. `costs=False` saves
    the time of measuring operations, latency and accuracy against time.

    Within `spiking.cluster`, the runs are spread over Dask workers.
    `spiking.write_report(results, path)` writes the page.
    """
    named = named_models(models, seed)
    opened = dataset(data)
    held_out = None if test is None else dataset(test)
    plan = make_plan(opened, named, test=held_out, folds=folds, seed=seed, costs=costs)
    with nullcontext() if out is None else locked(out) as path:
        return _Comparison(plan, path).carry_out()


class _Comparison:
    def __init__(self, plan: Plan, path: Path | None) -> None:
        self.jobs = plan.jobs
        self.folds = len(plan.protocol.fold_sizes)
        self.folder = None if path is None else Folder(path, plan.jobs)
        self.runs: dict[str, dict[int, Run]] = {job.name: {} for job in plan.jobs}
        fingerprint = digest([(job.name, job.key) for job in plan.jobs])
        failures = dict.fromkeys(self.runs, _UNFINISHED)
        self.results = Results(
            plan.data, plan.protocol, versions(), fingerprint, {}, failures, path
        )
        self.last_error: Exception | None = None

    def carry_out(self) -> Results:
        waiting = (job for job in self._resume() if self.results.failures[job.name] == _UNFINISHED)
        try:
            for outcome in outcomes((job, self._task(job)) for job in waiting):
                self._record(outcome)
                del outcome  # its model must not take up memory during the next training
        except KeyboardInterrupt:
            raise Interrupted(self.results) from None
        finally:
            self._summarise()
        if not self.results.models:
            reasons = "\n".join(f"{name}: {why}" for name, why in self.results.failures.items())
            raise SpikingError(f"No model finished.\n{reasons}") from self.last_error
        return self.results

    def _resume(self) -> Sequence[Job]:
        """Take up the stored runs, and give the jobs that remain."""
        if self.folder is None:
            return self.jobs
        if earlier := self.folder.prepare(self.results.fingerprint):
            say(
                console,
                f"The different results that were in {self.folder.path} are now in {earlier}.",
            )
        waiting = []
        for job in self.jobs:
            if run := self.folder.recall(job):
                self._add(job, run)
            else:
                waiting.append(job)
        if reused := len(self.jobs) - len(waiting):
            say(console, f"Reusing {counted(reused, 'finished run')} of {len(self.jobs)}.")
        self._summarise()
        return waiting

    def _task(self, job: Job) -> Callable[[], Any]:
        return partial(job.run_on_worker, self.folder is not None) if on_cluster() else job.run

    def _record(self, outcome: Outcome[Job]) -> None:
        job, error = outcome.key, outcome.error
        title = job.name if self.folds == 1 else f"{job.name}, fold {job.fold + 1} of {self.folds}"
        if error is not None:  # whatever a model does wrong, the others still get their turn
            self.last_error, self.results.failures[job.name] = error, _explained(error)
            say(console, f"{title}: failed")
            return
        run, model = outcome.value
        self._add(job, self.folder.keep(job, run, model) if self.folder else run)
        accuracy = np.mean(np.searchsorted(job.classes, job.test.labels) == run.predicted)
        say(console, f"{title}: {accuracy:.1%} after {duration(run.fit_seconds)} of training")
        if job.name in self.results.models:
            self._summarise()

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

    def _summarise(self) -> None:
        if self.folder:
            self.folder.summarise(self.results)


def _explained(error: Exception) -> str:
    if isinstance(error, SpikingError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"
