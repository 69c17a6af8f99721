"""The records that make up a comparison's results."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypedDict

import numpy as np

from spiking.evaluate import scores
from spiking.planning.plan import Choice

if TYPE_CHECKING:
    from spiking.models import Classifier

SPLITS = ("train", "validation", "test")
NOT_JUDGED = "It was given too little training to learn, so the verdict leaves it out."
_LEFT_OUT: list[tuple[str, Any]] = [("part_accuracy", None), ("plan", {})]
# 32-bit floating point in a 45 nm process (Horowitz 2014), without memory traffic.
JOULES_PER_ACCUMULATE = 0.9e-12
JOULES_PER_MULTIPLY_ACCUMULATE = 4.6e-12


class Raster(TypedDict):
    """A layer's total spike count, and the times and neurons of the spikes to plot."""

    spikes: int
    times_us: list[int | float]
    neurons: list[int | float]


@dataclass
class Run:
    """The outcome of one model on one fold.

    `predicted` holds class indices, with -1 for no answer. `part_accuracy` is the accuracy per
    slice or bag, where the experiment asks for it.
    """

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
    part_accuracy: float | None = None
    plan: dict[str, Choice] = field(default_factory=dict)


@dataclass(frozen=True)
class Protocol:
    """The evaluation protocol. `clips`, `truth` and `groups` list the test clips, fold by fold."""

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
    """One model's metrics. Accuracy pools all test clips; times and costs are means over folds."""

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
            estimated_energy_joules=estimated_energy(accumulates, multiplies),
            fit_seconds=float(np.mean([run.fit_seconds for run in runs])),
            latency_seconds=_mean([run.latency_seconds for run in runs]),
            firing_rates={name: _mean([one.get(name) for one in rates]) for name in rates[0]},
            accuracy_by_time=[hits / sum(run.early_clips for run in early) for hits in early_hits],
            model_class=type(model).__name__,
            is_spiking=model.is_spiking,
            settings=json.loads(json.dumps(model.get_params(deep=False), default=json_default)),
            notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
            runs=runs,
        )

    @property
    def has_learned(self) -> bool:
        return not any(note.startswith(NOT_JUDGED) for note in self.notes)

    @property
    def predicted(self) -> np.ndarray:
        return np.concatenate([run.predicted for run in self.runs])


@dataclass(frozen=True)
class Pair:
    """A paired test of `first` minus `second`. `adjusted_p` is Bonferroni-corrected."""

    first: str
    second: str
    difference: float
    p: float
    adjusted_p: float


def json_default(value: Any) -> Any:
    """The `default` for `json.dumps`. An object with no JSON form becomes its class name."""
    if isinstance(value, Run | Pair):
        return {key: v for key, v in vars(value).items() if (key, v) not in _LEFT_OUT}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return (value if isinstance(value, type) else type(value)).__name__


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def estimated_energy(accumulates: float | None, multiplies: float | None) -> float | None:
    if accumulates is None and multiplies is None:
        return None
    energy = (accumulates or 0) * JOULES_PER_ACCUMULATE
    return energy + (multiplies or 0) * JOULES_PER_MULTIPLY_ACCUMULATE
