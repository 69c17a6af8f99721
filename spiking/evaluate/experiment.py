"""Building an experiment from a request: its protocol, and a job per model, fold and seed."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from spiking.data import Dataset, Recording
from spiking.data.splits import Fold, Split, make_folds
from spiking.errors import SpikingError
from spiking.evaluate.fingerprint import frames_digest, model_digest
from spiking.evaluate.inputs import InputFiles
from spiking.evaluate.job import Job, Subset
from spiking.evaluate.measurements import Probes
from spiking.evaluate.records import SPLITS, Protocol
from spiking.evaluate.request import Request
from spiking.evaluate.sources import model_sources
from spiking.evaluate.spaces import Space, search_spaces
from spiking.evaluate.survey import Scan, Survey, scan_all, survey
from spiking.evaluate.trained import unseen_split
from spiking.evaluate.tuning import stored_settings
from spiking.models import Classifier
from spiking.models.borrowing import refuse_seen
from spiking.utils.hashing import digest

# Costs, latency and accuracy against time are measured on a sample that is spread over the folds.
_PROBE_CLIPS = 300
_PROBE_EVENTS = 100_000_000
_MAX_EVENTS_IN_MEMORY = 20_000_000
_DRAWN_MISTAKES = 24
_TIME_FRACTIONS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)


class Experiment(NamedTuple):
    """`data_digest` covers the events, labels and groups, wherever their files are."""

    request: Request
    data: Survey
    protocol: Protocol
    jobs: list[Job]
    spaces: dict[str, Space]
    files: InputFiles
    data_digest: str

    @property
    def fingerprint(self) -> str:
        tried = [
            stored_settings(self.request.models[name], {parameter: value})
            for name, space in self.spaces.items()
            for parameter, values in space.items()
            for value in values
        ]
        keys = [(job.name, job.key) for job in self.jobs]
        options = self.request.trials, self.request.hardware, self.request.seeds
        return digest(keys, tried, list(map(repr, self.request.tune)), options)


class _ScannedRecording(Recording):
    """A generated recording, identified by a hash of its events so that folds share the cache."""

    identity = ""


def make_experiment(request: Request, *, score_parts: bool = False) -> Experiment:
    """Split the data and read all of it, so that bad input is reported before any training."""
    models, seed, is_trained = request.models, request.seed, request.is_trained
    spaces = search_spaces(models, request.tune)
    if is_trained:
        split = unseen_split(request.data, models)
    else:
        split = make_folds(
            request.data,
            folds=request.folds,
            test=request.test,
            seed=seed,
            validation=request.validation,
        )
    data = split.data
    # Before the slow scan, so that a change during it is noticed.
    files = InputFiles(data.recordings, models.values())
    sources = {kind: model_sources(kind) for kind in set(map(type, models.values()))}
    repeats = [
        (name, repeat, one, model_digest(one, sources[type(one)], with_weights=is_trained))
        for name, model in models.items()
        for repeat, one in enumerate(_with_each_seed(model, request.seeds))
    ]
    scans = scan_all(data.recordings)
    for fold in () if is_trained else split.folds:
        refuse_duplicates(data, scans, fold)
        for untrained in models.values():
            refuse_seen(clone(untrained), [data.recordings[index] for index in fold.test])
    # A group is numbered by its first clip, so that moving the folder does not change it.
    _, firsts, members = np.unique(data.groups, return_index=True, return_inverse=True)
    clips = [_with_identity(*pair, files) for pair in zip(data.recordings, scans, strict=True)]
    whole = Subset(clips, data.labels, firsts[members])
    protocol = _protocol(request, split, scans, whole.groups)
    surveyed = survey(data, seed=seed, scans=scans)
    events = [scanned.identity for scanned in scans]
    data_digest = digest(events, surveyed.sensor, whole.labels, whole.groups)
    if request.data_digest not in (None, data_digest):
        message = f"The clips or labels of {data.name} differ from those of the first run."
        warnings.warn(message, stacklevel=3)

    contents = digest(data_digest, frames_digest(data.recordings))
    jobs: dict[str, list[Job]] = {name: [] for name in models}
    for number, fold in enumerate(split.folds):
        candidates = [scans[index] for index in fold.test] if request.costs else []
        probes = _sample_probes(candidates, protocol)
        key = digest(contents, number, fold, probes, score_parts, protocol.classes)
        job = partial(
            Job,
            fold=number,
            classes=protocol.classes,
            training=None if is_trained else whole.at(fold.train),
            validation=whole.at(fold.validation) if len(fold.validation) else None,
            test=whole.at(fold.test),
            probes=probes,
            score_parts=score_parts,
        )
        for name, repeat, model, own_key in repeats:
            run_key, modules = digest(key, own_key, bool(repeat)), sources[type(model)].modules
            jobs[name].append(
                job(name=name, key=run_key, model=model, modules=modules, repeat=repeat)
            )
    in_order = [job for own in jobs.values() for job in own]
    return Experiment(request, surveyed, protocol, in_order, spaces, files, data_digest)


def _with_each_seed(model: Classifier, seeds: int) -> Iterator[Classifier]:
    """A model with no seed would only repeat itself."""
    yield model
    if (first := model.get_params(deep=False).get("seed")) is None:
        return
    for repeat in range(1, seeds):
        yield clone(model).set_params(seed=(first + repeat) % 2**32)


def _protocol(
    request: Request, split: Split, scans: Sequence[Scan], groups: np.ndarray
) -> Protocol:
    data = split.data
    known = [one.classes_.astype(str) for one in request.models.values() if request.is_trained]
    classes = np.unique(np.concatenate([data.labels, *known]))
    tested = np.concatenate([fold.test for fold in split.folds])
    truth = classes.searchsorted(data.labels[tested])
    median_us = np.median([scanned.statistics.duration_us for scanned in scans])
    return Protocol(
        description=split.description,
        seed=request.seed,
        classes=classes.tolist(),
        group_kind=_group_kind(data, groups[tested]),
        fold_sizes=[{name: len(getattr(fold, name)) for name in SPLITS} for fold in split.folds],
        majority_rate=float(np.bincount(truth).max() / len(tested)),
        times_us=sorted({max(round(fraction * median_us), 1) for fraction in _TIME_FRACTIONS}),
        clips=[str(data.recordings[index]) for index in tested],
        truth=truth.tolist(),
        groups=groups[tested].tolist(),
        seeds=request.seeds,
        hardware=request.hardware,
    )


def _with_identity(recording: Recording, scan: Scan, files: InputFiles) -> Recording:
    if recording.path or recording.modalities:
        return recording
    scanned = _ScannedRecording.__new__(_ScannedRecording)
    identity = f"{scan.identity} {recording.sensor} {files.digest}"
    vars(scanned).update(vars(recording), identity=identity)
    return scanned


def _group_kind(data: Dataset, tested_groups: np.ndarray) -> str:
    if data.subjects is not None:
        return "subject"
    return "clip" if len(set(tested_groups)) == len(tested_groups) else "source recording"


def refuse_duplicates(data: Dataset, scans: Sequence[Scan], fold: Fold) -> None:
    """Refuse a test clip that duplicates a training clip, which the split alone cannot see."""
    seen = {scans[index].digest: index for index in (*fold.train, *fold.validation)}
    for index in fold.test:
        if scans[index].digest in seen and scans[index].statistics.events:
            raise SpikingError(
                f"{data.recordings[index]} is a test clip, but it has the same events as "
                f"{data.recordings[seen[scans[index].digest]]}, a training clip. That leak "
                "would inflate the scores. Remove one; `spiking info` lists all duplicates."
            )


def _sample_probes(scans: Sequence[Scan], protocol: Protocol) -> Probes:
    """One fold's share of the test clips on which costs are measured."""
    folds, random = len(protocol.fold_sizes), np.random.default_rng(protocol.seed)
    shuffled = random.permutation(len(scans))[: -(-_PROBE_CLIPS // folds)]
    events = np.array([scans[index].statistics.events for index in shuffled])
    count = np.count_nonzero(events.cumsum() - events < _PROBE_EVENTS / folds)
    probes = shuffled[:count]
    small = probes[events[:count] <= _MAX_EVENTS_IN_MEMORY]
    return Probes(probes.tolist(), small.tolist(), protocol.times_us, -(-_DRAWN_MISTAKES // folds))
