"""Building an experiment from data and models: its protocol, and a job per model and fold."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from spiking.data import Dataset, Recording
from spiking.data.splits import Fold, make_folds
from spiking.errors import SpikingError
from spiking.evaluate.fingerprint import frames_digest, model_digest
from spiking.evaluate.inputs import InputFiles
from spiking.evaluate.job import Job, Subset
from spiking.evaluate.records import SPLITS, Protocol
from spiking.evaluate.sources import model_sources
from spiking.evaluate.survey import Scan, Survey, scan_all, survey
from spiking.models import Classifier, model
from spiking.models.borrowing import refuse_seen
from spiking.models.parameters import check_parameters
from spiking.utils.hashing import digest

Models = str | Iterable[str] | Mapping[str, Classifier | str]

# Costs, latency and accuracy against time are measured on a sample that is spread over the folds.
_PROBE_CLIPS = 300
_PROBE_EVENTS = 100_000_000
_MAX_EVENTS_IN_MEMORY = 20_000_000
_TIME_FRACTIONS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)


class Experiment(NamedTuple):
    data: Survey
    protocol: Protocol
    jobs: list[Job]
    files: InputFiles


class _ScannedRecording(Recording):
    """A generated recording, identified by a hash of its events so that folds share the cache."""

    identity = ""


def named_models(models: Models, seed: int) -> dict[str, Classifier]:
    """Validate the models and return them by name. Those given as names get `seed`."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise SpikingError(f"The seed must be an integer from 0 to 2**32 - 1, not {seed!r}.")
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",") if name.strip()]
    if not isinstance(models, Mapping):
        names = list(models) if isinstance(models, Iterable) else [models]
        if not all(isinstance(name, str) for name in names):
            raise SpikingError('Give models as names, or name each one: {"mine": classifier}.')
        if len(set(names)) < len(names):
            raise SpikingError(f"A model is named twice in {', '.join(names)}. Name each once.")
        models = {name: name for name in names}
    if not models:
        raise SpikingError("There are no models to compare. Name one or more, such as snn,cnn.")
    named = {}
    for name, given in models.items():
        untrained = model(given) if isinstance(given, str) else given
        if not isinstance(untrained, Classifier):
            raise SpikingError(
                f"{name} is a {type(given).__name__}, not a model. Make one with spiking.model."
            )
        if isinstance(given, str) and "seed" in untrained.get_params():
            untrained.set_params(seed=seed)
        check_parameters(untrained)
        named[str(name)] = untrained
    return named


def make_experiment(
    data: Dataset,
    models: Mapping[str, Classifier],
    *,
    test: Dataset | None = None,
    folds: int | None = None,
    seed: int = 0,
    costs: bool = True,
    score_parts: bool = False,
) -> Experiment:
    """Split the data and read all of it, so that bad input is reported before any training."""
    split = make_folds(data, folds=folds, test=test, seed=seed)
    data = split.data
    # Before the slow scan, so that a change during it is noticed.
    files = InputFiles(data.recordings, models.values())
    sources = {kind: model_sources(kind) for kind in set(map(type, models.values()))}
    digests = {name: model_digest(one, sources[type(one)]) for name, one in models.items()}
    scans = scan_all(data.recordings)
    for fold in split.folds:
        refuse_duplicates(data, scans, fold)
        for untrained in models.values():
            refuse_seen(clone(untrained), [data.recordings[index] for index in fold.test])
    # A group is numbered by its first clip, so that moving the folder does not change it.
    _, firsts, members = np.unique(data.groups, return_index=True, return_inverse=True)
    labels, groups = data.labels, firsts[members]
    classes, targets = np.unique(labels, return_inverse=True)
    tested = np.concatenate([fold.test for fold in split.folds])
    median_us = np.median([scanned.statistics.duration_us for scanned in scans])
    protocol = Protocol(
        description=split.description,
        seed=seed,
        classes=classes.tolist(),
        group_kind=_group_kind(data, groups[tested]),
        fold_sizes=[{name: len(getattr(fold, name)) for name in SPLITS} for fold in split.folds],
        majority_rate=float(np.bincount(targets[tested]).max() / len(tested)),
        times_us=sorted({max(round(fraction * median_us), 1) for fraction in _TIME_FRACTIONS}),
        clips=[str(data.recordings[index]) for index in tested],
        truth=targets[tested].tolist(),
        groups=groups[tested].tolist(),
    )

    clips = [_with_identity(*pair, files) for pair in zip(data.recordings, scans, strict=True)]

    def subset(indices: np.ndarray) -> Subset:
        return Subset([clips[index] for index in indices], labels[indices], groups[indices])

    surveyed = survey(data, seed=seed, scans=scans)
    events = [scanned.identity for scanned in scans]
    contents = digest(events, surveyed.sensor, frames_digest(data.recordings), labels, groups)
    jobs: dict[str, list[Job]] = {name: [] for name in models}
    for number, fold in enumerate(split.folds):
        candidates = [scans[index] for index in fold.test] if costs else []
        probes, small_probes = _sample_probes(candidates, len(split.folds), seed)
        key = digest(contents, number, fold, probes, small_probes, score_parts)
        job = partial(
            Job,
            fold=number,
            classes=protocol.classes,
            training=subset(fold.train),
            validation=subset(fold.validation) if len(fold.validation) else None,
            test=subset(fold.test),
            probes=probes,
            small_probes=small_probes,
            times_us=protocol.times_us,
            score_parts=score_parts,
        )
        for name, untrained in models.items():
            run_key, modules = digest(key, digests[name]), sources[type(untrained)].modules
            jobs[name].append(job(name=name, key=run_key, model=untrained, modules=modules))
    return Experiment(surveyed, protocol, [job for own in jobs.values() for job in own], files)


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


def _sample_probes(scans: Sequence[Scan], folds: int, seed: int) -> tuple[list[int], list[int]]:
    """Sample test clips for measuring costs. Also return those that fit in memory."""
    shuffled = np.random.default_rng(seed).permutation(len(scans))[: -(-_PROBE_CLIPS // folds)]
    events = np.array([scans[index].statistics.events for index in shuffled])
    count = np.count_nonzero(events.cumsum() - events < _PROBE_EVENTS / folds)
    probes = shuffled[:count]
    return probes.tolist(), probes[events[:count] <= _MAX_EVENTS_IN_MEMORY].tolist()
