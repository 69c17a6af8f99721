"""Choosing settings on validation clips or inner folds, so that the test clips are used once."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from time import perf_counter
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone

from spiking.data.inner_folds import inner_folds
from spiking.errors import SpikingError
from spiking.evaluate.job import Job, Subset, trained_copy
from spiking.evaluate.records import Trial, as_json_values
from spiking.evaluate.settings import set_parameter
from spiking.evaluate.spaces import Settings, Space, candidates
from spiking.evaluate.workers import outcomes
from spiking.models import Classifier
from spiking.models.validation import validation_totals
from spiking.utils.formatting import format_settings, percent, say
from spiking.utils.hashing import digest
from spiking.utils.progress import console

# Inner folds are added until they hold this many clips.
_ENOUGH_CLIPS, _MAX_INNER_FOLDS = 300, 3


class TrialStore(Protocol):
    def restore_trial(self, key: str) -> Trial | None: ...

    def store_trial(self, key: str, trial: Trial) -> None: ...


@dataclass(frozen=True, repr=False)
class TrialJob:
    """One candidate, with the `(training, validation)` pairs on which to score it."""

    key: str
    title: str
    model: Classifier
    settings: Settings
    parts: list[tuple[Subset, Subset]]

    def run(self) -> Trial:
        started, totals = perf_counter(), np.zeros(2)
        for training, held in self.parts:
            model = trained_copy(self.model, training)
            evidence = model.evidence(model.preprocess(held.clips))
            totals += validation_totals(evidence, model.classes_.searchsorted(held.labels))
        clips = sum(len(held.clips) for _, held in self.parts)
        accuracy, loss = (totals / clips).tolist()
        return Trial(as_json_values(self.settings), accuracy, loss, clips, perf_counter() - started)


class Search:
    """The search for one model's settings on one fold. It never sees the job's test clips."""

    def __init__(self, job: Job, title: str, space: Space, trials: int) -> None:
        self._job, self._title, self._parts = job, title, _parts(job)
        self._candidates: Generator[list[Settings], list[float | None], None]
        self._candidates = candidates(space, trials, job.seed or 0)
        self._tried: list[Settings] = []
        self._asked: list[Settings] = next(self._candidates)
        self.trials: list[Trial] = []

    def pending(self) -> list[TrialJob]:
        """The candidates to score next. There are none once the search is over."""
        return [
            TrialJob(self._key(one), self._title, _with(self._job.model, one), one, self._parts)
            for one in self._asked
        ]

    def tell(self, trials: list[Trial]) -> None:
        """Take the outcomes of the pending candidates."""
        self.trials += trials
        self._tried += self._asked
        try:
            self._asked = self._candidates.send([trial.accuracy for trial in trials])
        except StopIteration:
            self._asked = []

    def applied_to(self, job: Job) -> Job:
        """`job` with the best settings, which are marked among the trials."""
        scored = [(at, one) for at, one in enumerate(self.trials) if one.accuracy is not None]
        if not scored:
            raise SpikingError(f"No candidate could be trained. {self.trials[0].error}")
        at, best = max(scored, key=lambda pair: (pair[1].accuracy, -(pair[1].loss or 0)))
        best.chosen = True
        model = _with(job.model, self._tried[at])
        return replace(job, key=digest(job.key, self._key(self._tried[at])), model=model)

    def _key(self, settings: Settings) -> str:
        return digest(self._job.key, stored_settings(self._job.model, settings))


def run_searches(
    searches: Sequence[Search], store: TrialStore | None, check: Callable[[], None]
) -> None:
    """Run the searches side by side, so that a cluster is kept busy. `check` follows each trial."""
    while asked := {search: jobs for search in searches if (jobs := search.pending())}:
        jobs = [job for own in asked.values() for job in own]
        found = {job.key: one for job in jobs if store and (one := store.restore_trial(job.key))}
        for job, trial in _outcomes([job for job in jobs if job.key not in found]):
            check()
            found[job.key] = trial
            if store and trial.error is None:
                store.store_trial(job.key, trial)
            score = f"{percent(trial.accuracy)} in validation" if trial.error is None else "failed"
            say(console, f"{job.title}, trying {format_settings(job.settings)}: {score}")
        for search, own in asked.items():
            search.tell([replace(found[job.key]) for job in own])


def stored_settings(model: Classifier, settings: Mapping[str, Any]) -> Settings:
    """The settings as a file holds them: a neuron is its traced step, and not only its name."""
    stored = _with(model, settings).stored_parameters()
    return as_json_values({name: stored[name] for name in settings})


def _outcomes(jobs: list[TrialJob]) -> Iterator[tuple[TrialJob, Trial]]:
    for job, trial, error in outcomes((job, job.run) for job in jobs):
        yield job, trial or Trial(as_json_values(job.settings), error=str(error))


def _with(model: Classifier, settings: Mapping[str, Any]) -> Classifier:
    changed: Classifier = clone(model)
    for name, value in settings.items():
        set_parameter(changed, name, value)
    return changed


def _parts(job: Job) -> list[tuple[Subset, Subset]]:
    training, parts = job.training, []
    assert training is not None
    if job.validation is not None:
        return [(training, job.validation)]
    for fold in islice(inner_folds(*training, seed=job.seed or 0), _MAX_INNER_FOLDS):
        parts.append((training.at(fold.train), training.at(fold.test)))
        if sum(len(held.clips) for _, held in parts) >= _ENOUGH_CLIPS:
            break
    return parts
