"""Turning data and models into the protocol and the jobs of a comparison."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from spiking.data import Dataset
from spiking.data.splits import Fold, make_folds
from spiking.errors import SpikingError
from spiking.evaluate.fingerprint import digest, model_digest, pictures_digest
from spiking.evaluate.job import Job, Part
from spiking.evaluate.results import SIDES, Protocol
from spiking.evaluate.survey import Scan, Survey, scan_all, scans_digest, survey
from spiking.models import Classifier, model
from spiking.models.parameters import check_parameters

Models = str | Iterable[str] | Mapping[str, Classifier | str]

# Costs, latency and accuracy against time are measured on a sample, shared out over the folds.
PROBE_CLIPS = 300
_PROBE_EVENTS = 100_000_000
_LARGEST_HELD_CLIP = 20_000_000
_SHARES_OF_CLIP = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)


class Plan(NamedTuple):
    data: Survey
    protocol: Protocol
    jobs: list[Job]


def seeded_model(name: str, seed: int) -> Classifier:
    untrained = model(name)
    return untrained.set_params(seed=seed) if "seed" in untrained.get_params() else untrained


def named_models(models: Models, seed: int) -> dict[str, Classifier]:
    """The models by name, checked. One that is given as a name takes `seed`."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise SpikingError(f"The seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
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
        untrained = seeded_model(given, seed) if isinstance(given, str) else given
        if not isinstance(untrained, Classifier):
            raise SpikingError(
                f"{name} is a {type(given).__name__}, not a model. Make one with spiking.model."
            )
        check_parameters(untrained)
        named[str(name)] = untrained
    return named


def make_plan(
    data: Dataset,
    models: Mapping[str, Classifier],
    *,
    test: Dataset | None = None,
    folds: int | None = None,
    seed: int = 0,
    costs: bool = True,
) -> Plan:
    """Split the data and read all of it, so that bad input shows before any training."""
    split = make_folds(data, folds=folds, test=test, seed=seed)
    data = split.data
    scans = scan_all(data.recordings)
    for fold in split.folds:
        _refuse_copies(data, scans, fold)
    # Each group goes by the place of its first clip, which stays the same when a folder is moved.
    _, firsts, members = np.unique(data.groups, return_index=True, return_inverse=True)
    labels, groups = data.labels, firsts[members]
    classes, targets = np.unique(labels, return_inverse=True)
    sizes = [{side: len(getattr(fold, side)) for side in SIDES} for fold in split.folds]
    tested = np.concatenate([fold.test for fold in split.folds])
    typical_us = np.median([scanned.statistics.duration_us for scanned in scans])
    protocol = Protocol(
        description=split.description,
        seed=seed,
        classes=classes.tolist(),
        group_kind=_group_kind(data, groups[tested]),
        fold_sizes=sizes,
        majority_rate=float(np.bincount(targets[tested]).max() / len(tested)),
        times_us=sorted({max(round(share * typical_us), 1) for share in _SHARES_OF_CLIP}),
        clips=[str(data.recordings[place]) for place in tested],
        truth=targets[tested].tolist(),
        groups=groups[tested].tolist(),
    )

    def part(places: np.ndarray) -> Part:
        return Part([data.recordings[place] for place in places], labels[places], groups[places])

    surveyed = survey(data, seed=seed, scans=scans)
    pictures = pictures_digest(data.recordings)
    contents = digest(scans_digest(scans), surveyed.sensor, pictures, labels, groups)
    digests = {name: model_digest(untrained) for name, untrained in models.items()}
    jobs: dict[str, list[Job]] = {name: [] for name in models}
    for number, fold in enumerate(split.folds):
        candidates = [scans[place] for place in fold.test] if costs else []
        probes, held = _probes(candidates, len(split.folds), seed)
        key = digest(contents, number, [getattr(fold, side) for side in SIDES], probes, held)
        job = partial(
            Job,
            fold=number,
            classes=protocol.classes,
            training=part(fold.train),
            validation=part(fold.validation) if len(fold.validation) else None,
            test=part(fold.test),
            probes=probes,
            held=held,
            times_us=protocol.times_us,
        )
        for name, untrained in models.items():
            jobs[name].append(job(name=name, key=digest(key, digests[name]), model=untrained))
    ordered = [job for own in jobs.values() for job in own]
    return Plan(surveyed, protocol, ordered)


def _group_kind(data: Dataset, tested_groups: np.ndarray) -> str:
    if data.subjects is not None:
        return "subject"
    return "clip" if len(set(tested_groups)) == len(tested_groups) else "source recording"


def _refuse_copies(data: Dataset, scans: Sequence[Scan], fold: Fold) -> None:
    """A copy under another name is a leak that only reading the files can show."""
    seen = {scans[place].digest: place for place in (*fold.train, *fold.validation)}
    for place in fold.test:
        if scans[place].digest in seen and scans[place].statistics.events:
            raise SpikingError(
                f"{data.recordings[place]} would be tested on, but it has the same events as "
                f"{data.recordings[seen[scans[place].digest]]}, which is trained on. That leak "
                "would inflate the scores: remove one. `spiking info` lists every copy."
            )


def _probes(scans: Sequence[Scan], folds: int, seed: int) -> tuple[list[int], list[int]]:
    shuffled = np.random.default_rng(seed).permutation(len(scans))[: -(-PROBE_CLIPS // folds)]
    events = np.array([scans[place].statistics.events for place in shuffled])
    count = np.count_nonzero(events.cumsum() - events < _PROBE_EVENTS / folds)
    probes = shuffled[:count]
    return probes.tolist(), probes[events[:count] <= _LARGEST_HELD_CLIP].tolist()
