"""The experiments of the CIFAR10-DVS paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from spiking.data import Dataset, dataset
from spiking.data.splits import Fold, make_folds
from spiking.errors import SpikingError
from spiking.evaluate.extractors import StatisticsExtractor
from spiking.evaluate.fingerprint import digest
from spiking.evaluate.plan import named_models
from spiking.evaluate.settings import configure
from spiking.evaluate.statistics import EIGHT_STATISTICS
from spiking.evaluate.survey import Scan, scan_all, scans_digest, survey
from spiking.events import Clip
from spiking.models import Classifier
from spiking.models.features import Extent, Remembered
from spiking.papers.cifar10_dvs import published
from spiking.papers.cifar10_dvs.findings import Findings
from spiking.papers.cifar10_dvs.trials import Opening, Score, Trials
from spiking.simulate.rig import LOOP_US
from spiking.utils.files import PathLike
from spiking.utils.formatting import say
from spiking.utils.progress import console

MODELS = ("knn", "sfnn", "boe-svm", "boe-forest", "spa", "hats")
_QUICK_PER_CLASS, _QUICK_FOLDS = 20, 3


def reproduce(
    data: Dataset | PathLike,
    out: PathLike,
    *,
    models: Sequence[str] = MODELS,
    folds: int | None = None,
    quick: bool = False,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Print Tables 3 to 5, write them and Figures 3 to 5 to `out`, and return the page's path.

    `settings` are like `{"boe-forest.trees": 5000}`. `quick` takes 20 recordings a class and three
    folds. Table 5 needs `boe-svm` among the `models`. Finished folds in `out` are not repeated.
    """
    chosen = named_models(models, seed)
    configure(chosen, settings or {})
    chosen, data = _with_single_statistics(chosen), dataset(data)
    if quick:
        data = data.subset(_per_class(data, _QUICK_PER_CLASS, seed))
    if folds is None:
        folds = _QUICK_FOLDS if quick else published.FOLDS
    split = make_folds(data, folds=folds, seed=seed)
    with Findings.folder(out) as folder:
        data, store = split.data, folder / "runs"
        say(console, f"Reading {len(data):,} recordings.")
        scans = scan_all(data.recordings)
        described = survey(data, seed=seed, scans=scans)
        clips = [_remembering(*pair) for pair in zip(data.recordings, scans, strict=True)]
        table_4 = _trials(data, clips, scans, split.folds).run(chosen, store)
        table_5 = {}
        if "boe-svm" in chosen:
            table_5 = _by_loops(data, scans, chosen["boe-svm"], folds, seed, store)
        findings = Findings(described, split.description, seed, chosen, table_4, table_5)
        return findings.publish(folder)


def _with_single_statistics(models: dict[str, Classifier]) -> dict[str, Classifier]:
    if "knn" not in models:
        return models
    if models["knn"].get_params()["statistic"] != "all":
        raise SpikingError("Table 4 has a row for every statistic. Leave knn.statistic out.")
    singles = {
        f"knn {name}": clone(models["knn"]).set_params(statistic=name) for name in EIGHT_STATISTICS
    }
    return singles | models


def _per_class(data: Dataset, count: int, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    members = (np.flatnonzero(data.labels == name) for name in data.classes)
    return np.sort(np.concatenate([random.permutation(own)[:count] for own in members]))


def _remembering(clip: Clip, scan: Scan) -> Remembered:
    """The first reading has already found these features."""
    found = scan.statistics
    extent = {"extent": np.array([found.events, found.duration_us])}
    statistics = {"statistics": np.array(found, float)}
    return Remembered(clip, {Extent(): extent, StatisticsExtractor(): statistics})


def _trials(
    data: Dataset,
    clips: Sequence[Remembered],
    scans: Sequence[Scan],
    folds: Sequence[Fold],
    variant: str = "",
) -> Trials:
    identity = digest(scans_digest(scans), data.recordings[0].sensor, variant)
    groups = np.unique(data.groups, return_inverse=True)[1]
    pairs = [(fold.train, fold.test) for fold in folds]
    return Trials(clips, data.labels, groups, pairs, identity)


def _by_loops(
    data: Dataset, scans: Sequence[Scan], model: Classifier, folds: int, seed: int, store: Path
) -> dict[int, list[Score]]:
    """Table 5: the same model on the first loops of 100 recordings a class."""
    places = _per_class(data, published.TABLE_5_PER_CLASS, seed)
    subset, own_scans = data.subset(places), [scans[place] for place in places]
    split = make_folds(subset, folds=folds, seed=seed)
    typical_us = np.median([scan.statistics.duration_us for scan in own_scans])
    scores = {}
    for loops in published.TABLE_5:
        if (loops - 0.5) * LOOP_US < typical_us:
            clips = [Remembered(Opening(clip, loops * LOOP_US)) for clip in subset.recordings]
            name = f"boe-svm on {loops * LOOP_US // 1000} ms"
            trials = _trials(subset, clips, own_scans, split.folds, name)
            scores[loops] = trials.run({name: model}, store)[name]
    return scores
