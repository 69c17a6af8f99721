"""One task's experiments: every model on one split by subject."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from spiking.data import Dataset
from spiking.data.splits import make_folds
from spiking.evaluate import sweep
from spiking.evaluate.experiment import make_experiment
from spiking.evaluate.request import Request
from spiking.evaluate.results import Results
from spiking.evaluate.runner import run_experiment
from spiking.models import Classifier, model
from spiking.papers.neuroiv import published
from spiking.papers.neuroiv.tasks import in_low_light
from spiking.report.comparison import write_report
from spiking.utils.progress import track

FUSED = "fused"
_LOW_LIGHT_NETWORK = "c3d"


@dataclass
class Study:
    """The scores on one task, keyed by `(model, modality)`. Failed models are absent.

    `by_window` is keyed by `(encoder, window in milliseconds)`.
    """

    name: str
    data: Dataset
    results: Results
    accuracy: dict[tuple[str, str], float] = field(default_factory=dict)
    by_window: dict[tuple[str, int], float] = field(default_factory=dict)
    low_light: dict[tuple[str, str], float] = field(default_factory=dict)
    low_light_clips: int = 0
    seconds_per_frame: dict[tuple[str, str], float] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """The task name, marked if simulated, since a table may be shown without the report."""
        return f"simulated {self.name}" if self.data.simulated else self.name


class StudyRunner:
    """Sets up and runs one task's models. They are trained and tested in normal light."""

    def __init__(
        self,
        name: str,
        data: Dataset,
        models: Mapping[str, Classifier],
        sweeps_windows: bool,
        seed: int,
    ) -> None:
        is_low = in_low_light(data)
        is_low &= not is_low.all()
        self.name, self.seed, self.data = name, seed, data.subset(~is_low)
        (fold,) = make_folds(self.data, seed=seed, validation=True).folds
        self.test, seen = self.data.subset(fold.test), np.append(fold.train, fold.validation)
        is_seen = np.isin(data.groups, self.data.groups[seen])
        is_seen |= np.isin(data.sources, self.data.sources[seen])
        self.low = data.subset(is_low & ~is_seen)

        self.runs = dict(models)
        self.by_modality = {(name, "events"): name for name in models}
        networks = [name for name in published.NETWORKS if name in models]
        for network, modality in product(networks, shared_modalities(self.data)):
            self.by_modality[network, modality] = self._variant(network, modality=modality)
        self.by_window = {}
        if sweeps_windows and "cnn-lstm" in models:
            for encoder, ms in product(published.TABLE_4, published.WINDOWS_MS):
                run = self._variant("cnn-lstm", encoder=encoder, window_us=1000 * ms)
                self.by_window[encoder, ms] = run

    def _variant(self, name: str, **settings: Any) -> str:
        """Add a run of model `name` with these settings, if it differs, and return its name."""
        base = self.runs[name]
        if settings.items() <= base.get_params().items():
            return name
        added = sweep(clone(base), name, **{key: [value] for key, value in settings.items()})
        self.runs |= added
        return next(iter(added))

    def run(self, out: Path) -> Study:
        request = Request(self.data, self.runs, seed=self.seed, costs=False, validation=True)
        results = run_experiment(make_experiment(request), out)
        write_report(results)
        study = Study(self.name, self.data, results, low_light_clips=len(self.low))
        finished = results.models
        study.by_window = {
            key: finished[run].accuracy for key, run in self.by_window.items() if run in finished
        }
        for name in track(dict.fromkeys(name for name, _ in self.by_modality), "Testing"):
            self._score_modalities(name, study)
        return study

    def _score_modalities(self, name: str, study: Study) -> None:
        """Record a model's score on each modality, in low light, and with the modalities fused."""
        trained: dict[str, Any] = {}
        for (owner, modality), run in self.by_modality.items():
            if owner == name and run in study.results.models:
                study.accuracy[name, modality] = study.results.models[run].accuracy
                trained[modality] = study.results.trained(run)
        if name in published.NETWORKS:
            for modality, network in trained.items():
                seconds = network.seconds_per_frame(self.test.recordings[0])
                study.seconds_per_frame[name, modality] = seconds
        if len(trained) > 1:
            fusion: Any = model("fusion")
            fused = fusion.of(list(trained.values()))
            study.accuracy[name, FUSED] = _accuracy(fused, self.test)
        if len(self.low):
            available = "events", *shared_modalities(self.low)
            for modality, one in trained.items():
                if modality in available and (name == _LOW_LIGHT_NETWORK or one.is_spiking):
                    study.low_light[name, modality] = _accuracy(one, self.low)


def shared_modalities(data: Dataset) -> list[str]:
    """The paired modalities that every clip has, in the paper's order."""
    held = {recording.modalities for recording in data.recordings}
    order = *published.MODALITIES[1:], "grey"
    return [modality for modality in order if all(modality in names for names in held)]


def _accuracy(trained: Classifier, data: Dataset) -> float:
    return float(np.mean(trained.predict(data.recordings) == data.labels))
