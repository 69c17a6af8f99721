"""What a comparison found, and results.json, which holds all of it."""

import json
from dataclasses import asdict, dataclass, field
from itertools import combinations
from math import comb
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

import msgspec
import numpy as np

from spiking.errors import SpikingError, unknown
from spiking.evaluate import scores
from spiking.evaluate.statistics import Statistics
from spiking.evaluate.survey import Survey
from spiking.utils.files import PathLike

if TYPE_CHECKING:
    from spiking.models import Classifier

FORMAT_VERSION = 1
REPORT = "report.html"
SIDES = ("train", "validation", "test")
# 32-bit floating point in a 45 nm process (Horowitz 2014), without memory traffic.
JOULES_PER_ACCUMULATE = 0.9e-12
JOULES_PER_MULTIPLY_ACCUMULATE = 4.6e-12
_MOST_MODELS_FOR_ALL_PAIRS = 6


class Raster(TypedDict):
    """How many `spikes` a layer gave, and the time and neuron of those that are shown."""

    spikes: int
    times_us: list[int | float]
    neurons: list[int | float]


@dataclass
class Run:
    """One model on one fold. `predicted` holds places in the list of classes, or -1."""

    key: str
    fold: int
    predicted: list[int]
    fit_seconds: float
    predict_seconds: float
    history: list[dict[str, float | None]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    costs: dict[str, Any] = field(default_factory=dict)
    latency_seconds: float | None = None
    early_hits: list[int] = field(default_factory=list)
    early_clips: int = 0
    raster: dict[str, Raster] = field(default_factory=dict)
    raster_label: str = ""
    machine: str = ""
    model_file: str | None = None


@dataclass(frozen=True)
class Protocol:
    """How the models were tested. `clips`, `truth` and `groups` list the folds' test clips."""

    description: str
    seed: int
    classes: list[str]
    group_kind: str
    fold_sizes: list[dict[str, int]]
    majority_rate: float
    times_us: list[int]
    clips: list[str] = field(repr=False)
    truth: list[int] = field(repr=False)
    groups: list[int] = field(repr=False)


@dataclass(frozen=True)
class ModelResult:
    """A model's figures. Accuracy is over all test clips; times and costs are means over folds."""

    accuracy: float
    accuracy_interval: list[float]
    balanced_accuracy: float
    fold_accuracies: list[float]
    unanswered: int
    parameters: int | None
    accumulates: float | None
    multiply_accumulates: float | None
    spike_sparsity: float | None
    estimated_energy_joules: float | None
    fit_seconds: float
    latency_seconds: float | None
    firing_rates: dict[str, float | None]
    accuracy_by_time: list[float]
    model_class: str
    is_spiking: bool
    settings: dict[str, Any]
    notes: list[str]
    runs: list[Run] = field(repr=False)

    @classmethod
    def of(cls, model: "Classifier", runs: list[Run], protocol: Protocol) -> Self:
        truth = np.array(protocol.truth)
        predicted = np.concatenate([run.predicted for run in runs])
        correct = predicted == truth
        by_fold = np.split(correct, np.cumsum([len(run.predicted) for run in runs])[:-1])
        parameters, accumulates, multiplies, sparsity = (
            _mean([run.costs.get(name) for run in runs])
            for name in ("parameters", "accumulates", "multiply_accumulates", "spike_sparsity")
        )
        rates = [run.costs.get("firing_rates", {}) for run in runs]
        early = [run for run in runs if run.early_clips]
        early_hits = np.sum([run.early_hits for run in early], axis=0).tolist() if early else []
        return cls(
            accuracy=float(correct.mean()),
            accuracy_interval=list(scores.accuracy_interval(correct, np.array(protocol.groups))),
            balanced_accuracy=scores.balanced_accuracy(truth, correct),
            fold_accuracies=[float(fold.mean()) for fold in by_fold],
            unanswered=int(np.sum(predicted == scores.NO_ANSWER)),
            parameters=None if parameters is None else round(parameters),
            accumulates=accumulates,
            multiply_accumulates=multiplies,
            spike_sparsity=sparsity,
            estimated_energy_joules=_energy(accumulates, multiplies),
            fit_seconds=float(np.mean([run.fit_seconds for run in runs])),
            latency_seconds=_mean([run.latency_seconds for run in runs]),
            firing_rates={name: _mean([one.get(name) for one in rates]) for name in rates[0]},
            accuracy_by_time=[hits / sum(run.early_clips for run in early) for hits in early_hits],
            model_class=type(model).__name__,
            is_spiking=model.is_spiking,
            settings=json.loads(json.dumps(model.get_params(deep=False), default=_described)),
            notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
            runs=runs,
        )

    @property
    def predicted(self) -> np.ndarray:
        return np.concatenate([run.predicted for run in self.runs])


@dataclass(frozen=True)
class Pair:
    """The accuracy of `first` less that of `second`. `adjusted_p` allows for all possible pairs."""

    first: str
    second: str
    difference: float
    p: float
    adjusted_p: float


@dataclass(repr=False)
class Results:
    """A comparison. `models` are those that finished every fold; `failures` say why others did not.

    `print(results)` shows the table, and `spiking.write_report(results, path)` writes the page.
    """

    data: Survey
    protocol: Protocol
    versions: dict[str, str]
    fingerprint: str
    models: dict[str, ModelResult] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    folder: Path | None = field(default=None, compare=False)

    def correct(self, name: str) -> np.ndarray:
        """Whether the model got each of `protocol.clips` right."""
        return self._model(name).predicted == np.array(self.protocol.truth)

    def confusion(self, name: str) -> np.ndarray:
        """Counts by (true, predicted) class, with a last column for no answer."""
        truth, classes = np.array(self.protocol.truth), len(self.protocol.classes)
        return scores.confusion_matrix(truth, self._model(name).predicted, classes)

    def pairs(self) -> list[Pair]:
        """Paired tests: of every pair, or among many models of the best against each other."""
        ranked = sorted(self.models, key=lambda name: -self.models[name].accuracy)
        chosen = list(combinations(ranked, 2))
        if len(ranked) > _MOST_MODELS_FOR_ALL_PAIRS:
            chosen = chosen[: len(ranked) - 1]
        groups, tested = np.array(self.protocol.groups), []
        for first, second in chosen:
            p = scores.paired_p_value(self.correct(first), self.correct(second), groups)
            difference = self.models[first].accuracy - self.models[second].accuracy
            tested.append(Pair(first, second, difference, p, min(1, p * comb(len(ranked), 2))))
        return tested

    def trained(self, name: str, fold: int = 0, **supplied: Any) -> "Classifier":
        """The model of a fold (counted from 0), as `spiking.load` gives it with `supplied`."""
        from spiking.models import load

        runs = self._model(name).runs
        if not -len(runs) <= fold < len(runs):
            raise SpikingError(f"There is no fold {fold}. They count from 0 to {len(runs) - 1}.")
        model_file = runs[fold].model_file
        if self.folder is None or model_file is None:
            raise SpikingError(f"The trained {name} was not saved. Give `compare` an `out` folder.")
        return load(self.folder / model_file, **supplied)

    def json(self) -> str:
        stored = {
            "format_version": FORMAT_VERSION,
            "models": {name: vars(model) for name, model in self.models.items()},
            "failures": self.failures,
            "pairs": self.pairs(),
            "protocol": vars(self.protocol),
            "data": asdict(self.data),
            "versions": self.versions,
            "fingerprint": self.fingerprint,
        }
        return json_text(stored)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The results in a results.json, or in the folder that holds one."""
        file = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
        try:
            stored = json.loads(file.read_bytes())
            is_later = msgspec.convert(stored, _Versioned)["format_version"] > FORMAT_VERSION
            if not is_later:
                results = msgspec.convert(stored, cls)
                _check_agreement(results)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise SpikingError(
                f"Cannot read results from {file}: {cause}. Give a results.json as `compare` "
                "wrote it; the same comparison, run again, restores it without training."
            ) from error
        if is_later:
            raise SpikingError(f"{file} is from a later release. Upgrade spiking-vision.")
        results.folder = file.parent
        return results

    def __repr__(self) -> str:
        from spiking.evaluate.summary import as_text

        return as_text(self)

    def _model(self, name: str) -> ModelResult:
        if name not in self.models:
            raise unknown("finished model", name, self.models)
        return self.models[name]


class _Versioned(TypedDict):
    format_version: int


def _check_agreement(results: Results) -> None:
    """Raise a ValueError that names the part of an edited file which does not fit the rest."""
    protocol, data = results.protocol, results.data
    clips, classes = len(protocol.truth), range(len(protocol.classes))
    summaries = [data.overall, *data.classes.values()]
    rates = [*data.refresh.rates, *(one.rate for one in summaries)]
    agreements = {
        "protocol": 0 < clips == len(protocol.clips) == len(protocol.groups)
        and all(place in classes for place in protocol.truth)
        and {frozenset(sizes) for sizes in protocol.fold_sizes} == {frozenset(SIDES)},
        "data": bool(data.classes)
        and all({*Statistics._fields} <= one.mean.keys() & one.deviation for one in summaries)
        and all(len(rate.mean_hz) == len(rate.deviation_hz) for rate in rates),
    }
    for name, model in results.models.items():
        predicted = [place for run in model.runs for place in run.predicted]
        rasters = [raster for run in model.runs for raster in run.raster.values()]
        agreements[f"models.{name}"] = (
            len(predicted) == clips
            and all(place in classes or place == scores.NO_ANSWER for place in predicted)
            and len(model.accuracy_interval) == 2
            and len(model.fold_accuracies) == len(protocol.fold_sizes)
            and len(model.accuracy_by_time) in (0, len(protocol.times_us))
            and all(len(one["times_us"]) == len(one["neurons"]) for one in rasters)
        )
    for part, agrees in agreements.items():
        if not agrees:
            raise ValueError(f"`{part}` is incomplete, or does not fit the rest")


def json_text(document: Any) -> str:
    """Standard JSON: the NaN of a diverged loss becomes null, which every parser reads."""
    finite = json.loads(json.dumps(document, default=_described), parse_constant=lambda _: None)
    return json.dumps(finite, indent=1) + "\n"


def _described(value: Any) -> Any:
    if isinstance(value, Run | Pair):
        return vars(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else type(value).__name__


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _energy(accumulates: float | None, multiplies: float | None) -> float | None:
    if accumulates is None and multiplies is None:
        return None
    adding = (accumulates or 0) * JOULES_PER_ACCUMULATE
    return adding + (multiplies or 0) * JOULES_PER_MULTIPLY_ACCUMULATE
