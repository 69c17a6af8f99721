"""The experiments of the CIFAR10-DVS paper."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from spiking.data import Dataset, Recording, dataset
from spiking.errors import SpikingError
from spiking.evaluate.experiment import make_experiment
from spiking.evaluate.request import Request, named_models
from spiking.evaluate.results import Results
from spiking.evaluate.runner import run_experiment
from spiking.evaluate.settings import configure
from spiking.evaluate.statistics import EIGHT_STATISTICS
from spiking.models import Classifier
from spiking.papers.cifar10_dvs import published
from spiking.papers.cifar10_dvs.findings import Findings
from spiking.papers.output import paper_folder, publish
from spiking.papers.settings import without_planning
from spiking.simulate.rig import LOOP_US
from spiking.utils.files import PathLike
from spiking.utils.parallel import parallel_map

MODELS = ("knn", "sfnn", "boe-svm", "boe-forest", "spa", "hats")
_RESULTS = "cifar10-dvs.json"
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
    """Run the paper's experiments, print Tables 3 to 5, and write them with Figures 3 to 5.

    Parameters
    ----------
    data : Dataset, str or Path
        CIFAR10-DVS, or any other data set.
    out : str or Path
        The output folder. Finished folds that are stored there are reused.
    models : sequence of str
        The rows of Table 4. Table 5 needs "boe-svm".
    folds : int, optional
        The number of cross-validation folds, by default 10.
    quick : bool
        Use 20 recordings per class and, by default, three folds.
    seed : int
        Seeds the subsets, the folds and the models.
    settings : mapping, optional
        Model parameters, such as `{"boe-forest.trees": 5000}`.

    Returns
    -------
    Path
        The HTML report.
    """
    chosen = named_models(models, seed)
    for untrained in chosen.values():
        without_planning(untrained)
    configure(chosen, settings or {})
    chosen, data = _with_knn_rows(chosen), dataset(data)
    if quick:
        data = data.subset(_sample_per_class(data, _QUICK_PER_CLASS, seed))
    if folds is None:
        folds = _QUICK_FOLDS if quick else published.FOLDS

    def cross_validate(clips: Dataset, named: dict[str, Classifier], store: Path) -> Results:
        request = Request(clips, named, folds=folds, seed=seed, costs=False)
        experiment = make_experiment(request, score_parts=True)
        # Ten folds of the paper's forest would take gigabytes, and no table needs the models.
        results = run_experiment(experiment, store, save_models=False)
        for name, error in results.failures.items():
            raise SpikingError(f"{name} failed, and the other models' runs are stored: {error}")
        return results

    with paper_folder(out, _RESULTS) as folder:
        table_4, table_5 = cross_validate(data, chosen, folder / "runs" / "table4"), {}
        for loops, clips in _first_loops(data, seed).items() if "boe-svm" in chosen else ():
            name, store = f"boe-svm on {loops * LOOP_US // 1000} ms", f"runs/table5-{loops}"
            results = cross_validate(clips, {name: chosen["boe-svm"]}, folder / store)
            table_5[loops] = results.models[name]
        found = Findings(table_4, table_5)
        return publish(folder / _RESULTS, found.document(), found.tables(), found.page())


def _with_knn_rows(models: dict[str, Classifier]) -> dict[str, Classifier]:
    if "knn" not in models:
        return models
    if models["knn"].get_params()["statistic"] != "all":
        raise SpikingError("Table 4 has a row for every statistic. Leave knn.statistic out.")
    singles = {
        f"knn {name}": clone(models["knn"]).set_params(statistic=name) for name in EIGHT_STATISTICS
    }
    return singles | models


def _sample_per_class(data: Dataset, count: int, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    members = (np.flatnonzero(data.labels == name) for name in data.classes)
    return np.sort(np.concatenate([random.permutation(own)[:count] for own in members]))


def _first_loops(data: Dataset, seed: int) -> dict[int, Dataset]:
    """Table 5's data by number of loops: the start of up to 100 recordings per class."""
    data = data.subset(_sample_per_class(data, published.TABLE_5_PER_CLASS, seed))
    spans = list(parallel_map(lambda recording: recording.span, data.recordings))

    def truncated(recording: Recording, span: tuple[int, int], loops: int) -> Recording:
        clip = copy(recording)
        clip.start_us, clip.end_us = span[0], min(span[1], span[0] + loops * LOOP_US)
        return clip

    return {
        loops: data.with_recordings(
            list(map(truncated, data.recordings, spans, repeat(loops))), np.arange(len(data))
        )
        for loops in published.TABLE_5
        if (loops - 0.5) * LOOP_US < np.median(np.diff(spans))
    }
