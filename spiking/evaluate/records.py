"""The records that make up a comparison's results."""

import json
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypedDict

import numpy as np

from spiking.energy import HARDWARE, LayerWork
from spiking.evaluate import scores
from spiking.evaluate.continuous import DetectionScores, Timeline
from spiking.planning.plan import Choice
from spiking.utils.formatting import counted

if TYPE_CHECKING:
    from spiking.models import Classifier

SPLITS = ("train", "validation", "test")
CONFIDENCES = (0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
NOT_JUDGED = "It was given too little training to learn, so the verdict leaves it out."
_LEFT_OUT: list[tuple[str, Any]] = [("part_accuracy", None), ("plan", {})]


class Raster(TypedDict):
    """A layer's total spike count, and the times and neurons of the spikes to plot."""

    spikes: int
    times_us: list[int | float]
    neurons: list[int | float]


class VoltageSample(TypedDict):
    """A few neurons of a layer, as `(neuron, step)` voltages before the reset, and spikes."""

    times_us: list[int]
    voltages: list[list[float | None]]
    spikes: list[list[bool]]


class Mistake(TypedDict):
    """A wrong clip's index among its fold's test clips, and its picture as a data URI."""

    clip: int
    picture: str


@dataclass
class Trial:
    """One candidate of a search, with its scores on so many validation clips, or its error."""

    settings: dict[str, Any]
    accuracy: float | None = None
    loss: float | None = None
    clips: int = 0
    seconds: float = 0.0
    error: str | None = None
    chosen: bool = False


@dataclass
class Run:
    """The outcome of one model on one fold, with one seed.

    `predicted` holds class indices, with -1 for no answer. `part_accuracy` is the accuracy per
    slice or bag, where the experiment asks for it. `disturbed_hits` has pairs of a strength and the
    right answers among the `early_clips`. `decisions` has, for each of `CONFIDENCES`, their right
    answers and their summed microseconds, if each is decided once the model is that confident.
    """

    key: str
    fold: int
    predicted: list[int]
    fit_seconds: float | None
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
    seed: int | None = None
    trials: list[Trial] = field(default_factory=list)
    disturbed_hits: dict[str, list[tuple[float, int]]] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)
    voltages: dict[str, VoltageSample] = field(default_factory=dict)
    pictures: dict[str, str] = field(default_factory=dict)
    decisions: list[tuple[int, int]] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)

    @property
    def total_seconds(self) -> float:
        return (self.fit_seconds or 0) + self.predict_seconds

    def __repr__(self) -> str:
        return f"Run(fold {self.fold}, seed {self.seed}, {len(self.predicted):,} test clips)"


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
    seeds: int = 1
    hardware: str = "operations"  # the only profile of format version 1


@dataclass(frozen=True, repr=False)
class ModelResult:
    """One model's metrics. Accuracy pools the folds' test clips, and is the mean over the seeds.

    Times and costs are means over `runs`, which hold every fold of one seed and then of the next.
    """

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
    fit_seconds: float | None
    latency_seconds: float | None
    firing_rates: dict[str, float | None]
    accuracy_by_time: list[float]
    model_class: str
    is_spiking: bool
    settings: dict[str, Any]
    notes: list[str]
    runs: list[Run]
    accuracy_sd: float | None = None
    seed_accuracies: list[float] = field(default_factory=list)
    layers: dict[str, LayerWork] = field(default_factory=dict)
    energy_by_hardware: dict[str, float | None] = field(default_factory=dict)
    robustness: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    dead: dict[str, float | None] = field(default_factory=dict)
    saturated: dict[str, float | None] = field(default_factory=dict)
    accuracy_by_decision_us: list[tuple[float, float]] = field(default_factory=list)
    detection: DetectionScores | None = None

    @classmethod
    def of(cls, model: "Classifier", runs: list[Run], protocol: Protocol) -> Self:
        truth, predicted = np.array(protocol.truth), _by_seed(runs, protocol.seeds)
        correct, seed_accuracies = predicted == truth, np.mean(predicted == truth, axis=1)
        ends = np.cumsum([sizes["test"] for sizes in protocol.fold_sizes])[:-1]
        parameters, accumulates, multiplies, sparsity = (
            _mean([run.costs.get(name) for run in runs])
            for name in ("parameters", "accumulates", "multiply_accumulates", "spike_sparsity")
        )
        layers = _mean_work(runs)
        energies = {
            name: one.joules(layers.values())
            if layers and (model.is_spiking or not one.needs_spikes)
            else None
            for name, one in HARDWARE.items()
        }
        early = [run for run in runs if run.early_clips]
        early_hits = np.sum([run.early_hits for run in early], axis=0).tolist() if early else []
        return cls(
            accuracy=float(correct.mean()),
            accuracy_interval=list(scores.accuracy_interval(correct, np.array(protocol.groups))),
            balanced_accuracy=scores.balanced_accuracy(truth, correct.mean(axis=0)),
            fold_accuracies=[float(fold.mean()) for fold in np.split(correct, ends, axis=1)],
            unanswered=math.ceil(np.sum(predicted == scores.NO_ANSWER) / len(predicted)),
            parameters=None if parameters is None else round(parameters),
            accumulates=accumulates,
            multiply_accumulates=multiplies,
            spike_sparsity=sparsity,
            estimated_energy_joules=energies[protocol.hardware],
            fit_seconds=_mean([run.fit_seconds for run in runs]),
            latency_seconds=_mean([run.latency_seconds for run in runs]),
            firing_rates=_mean_by_layer(runs, "firing_rates"),
            accuracy_by_time=[hits / sum(run.early_clips for run in early) for hits in early_hits],
            model_class=type(model).__name__,
            is_spiking=model.is_spiking,
            settings=as_json_values(model.get_params(deep=False)),
            notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
            runs=runs,
            accuracy_sd=float(seed_accuracies.std(ddof=1)) if protocol.seeds > 1 else None,
            seed_accuracies=seed_accuracies.tolist(),
            layers=layers,
            energy_by_hardware=energies,
            robustness=_robustness([run for run in early if run.disturbed_hits]),
            dead=_mean_by_layer(runs, "dead"),
            saturated=_mean_by_layer(runs, "saturated"),
            accuracy_by_decision_us=_by_decision([run for run in early if run.decisions]),
            detection=DetectionScores.of(runs[0].timelines) if runs[0].timelines else None,
        )

    @property
    def has_learned(self) -> bool:
        return not any(note.startswith(NOT_JUDGED) for note in self.notes)

    @property
    def predicted(self) -> np.ndarray:
        """The first seed's class index for each test clip, or -1 for no answer."""
        return self.predicted_by_seed[0]

    @property
    def predicted_by_seed(self) -> np.ndarray:
        return _by_seed(self.runs, len(self.seed_accuracies))

    def __repr__(self) -> str:
        runs = counted(len(self.runs), "run")
        return f"ModelResult({self.model_class}, accuracy {self.accuracy:.1%} over {runs})"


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
    if isinstance(value, Run | Pair | Trial | LayerWork | Timeline | DetectionScores):
        return {key: v for key, v in vars(value).items() if (key, v) not in _LEFT_OUT}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return (value if isinstance(value, type) else type(value)).__name__


def as_json_values(settings: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(settings, default=json_default)))


def _by_seed(runs: list[Run], seeds: int) -> np.ndarray:
    """`(seed, clip)` predictions. A model with no seed ran once, which stands for every seed."""
    flat = np.concatenate([run.predicted for run in runs])
    return np.resize(flat, (seeds, len(flat) // sum(run.fold == 0 for run in runs)))


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _mean_by_layer(runs: list[Run], cost: str) -> dict[str, float | None]:
    values = [run.costs.get(cost, {}) for run in runs]
    return {name: _mean([one.get(name) for one in values]) for name in values[0]}


def _mean_work(runs: list[Run]) -> dict[str, LayerWork]:
    """Folds may plan different layers. One that a run lacks does no work there."""
    measured = [layers for run in runs if (layers := run.costs.get("layers"))]
    means = {}
    for name in dict.fromkeys(name for layers in measured for name in layers):
        present = [LayerWork(**layers[name]) for layers in measured if name in layers]
        means[name] = LayerWork.mean(present).per(len(measured) / len(present))
    return means


def _robustness(runs: list[Run]) -> dict[str, list[tuple[float, float]]]:
    clips = sum(run.early_clips for run in runs)
    return {
        name: [
            (strength, sum(run.disturbed_hits[name][at][1] for run in runs) / clips)
            for at, (strength, _) in enumerate(points)
        ]
        for name, points in (runs[0].disturbed_hits if runs else {}).items()
    }


def _by_decision(runs: list[Run]) -> list[tuple[float, float]]:
    """For each of `CONFIDENCES`, the mean time to a decision and the accuracy."""
    totals = np.sum([run.decisions for run in runs], axis=0).tolist() if runs else []
    clips = sum(run.early_clips for run in runs)
    return [(time_us / clips, hits / clips) for hits, time_us in totals]
