"""The results of a comparison, and their file, results.json."""

import json
from dataclasses import asdict, dataclass, field
from itertools import combinations
from math import comb
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec
import numpy as np

from spiking.energy import HARDWARE
from spiking.errors import SpikingError, unknown
from spiking.evaluate import frames, scores, summary, tuning_tables
from spiking.evaluate.records import SPLITS, ModelResult, Pair, Protocol, json_default
from spiking.evaluate.statistics import Statistics
from spiking.evaluate.survey import Survey
from spiking.utils.files import PathLike
from spiking.utils.formatting import Table, as_text

if TYPE_CHECKING:
    from spiking.models import Classifier

FORMAT_VERSION = 2
REPORT, FIGURES = "report.html", "figures"
_MAX_MODELS_FOR_ALL_PAIRS = 6


@dataclass(repr=False)
class Results:
    """The results of `compare`.

    `print(results)` shows the tables, and `spiking.write_report(results)` writes the HTML report.

    Attributes
    ----------
    data : Survey
        Statistics of the data set.
    protocol : Protocol
        The split, the classes, and each test clip with its true class.
    versions : dict
        The versions of Python and of the main libraries.
    fingerprint : str
        A hash of the data, split, settings and code.
    models : dict of str to ModelResult
        The metrics of each model that finished every fold.
    failures : dict of str to str
        The error of each model that did not.
    folder : Path or None
        Where the results and the trained models are stored.
    """

    data: Survey
    protocol: Protocol
    versions: dict[str, str]
    fingerprint: str
    models: dict[str, ModelResult] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    folder: Path | None = field(default=None, compare=False)

    def correct(self, name: str) -> np.ndarray:
        """Return whether model `name` got each of `protocol.clips` right.

        With several seeds, there is a row for each.
        """
        correct: np.ndarray = self._model(name).predicted_by_seed == np.array(self.protocol.truth)
        return correct[0] if len(correct) == 1 else correct

    def confusion(self, name: str) -> np.ndarray:
        """Return the `(true, predicted)` counts of all seeds, with a last column for no answer."""
        truth, classes = np.array(self.protocol.truth), len(self.protocol.classes)
        return scores.confusion_matrix(truth, self._model(name).predicted_by_seed, classes)

    def ranked(self) -> list[str]:
        """Return the names by falling accuracy. With a sweep they keep their order instead."""
        if any(map(summary.is_swept, self.models)):
            return list(self.models)
        return sorted(self.models, key=lambda name: -self.models[name].accuracy)

    def pairs(self) -> list[Pair]:
        """Return paired tests of all pairs or, past six models, of the first `ranked` with each."""
        ranked = self.ranked()
        chosen = list(combinations(ranked, 2))
        if len(ranked) > _MAX_MODELS_FOR_ALL_PAIRS:
            chosen = chosen[: len(ranked) - 1]
        groups, tested = np.array(self.protocol.groups), []
        for first, second in chosen:
            p = scores.paired_p_value(self.correct(first), self.correct(second), groups)
            difference = self.models[first].accuracy - self.models[second].accuracy
            tested.append(Pair(first, second, difference, p, min(1, p * comb(len(ranked), 2))))
        return tested

    def verdict(self) -> str:
        """Return a sentence on the two most accurate of the models that have learned.

        A sweep gets none, since the best of its rows would be chosen on the test clips.
        """
        if swept := list(filter(summary.is_swept, self.models)):
            return summary.sweep_advice(swept)
        learned = {name for name, model in self.models.items() if model.has_learned}
        pairs = [one for one in self.pairs() if {one.first, one.second} <= learned]
        return summary.verdict(pairs, self.protocol.seeds)

    def to_frame(self, by: Literal["model", "run", "clip"] = "model") -> Any:
        """Return a pandas DataFrame. It needs the `pandas` extra.

        Parameters
        ----------
        by : {"model", "run", "clip"}
            A row for each model, as in results.csv; for each model, seed and fold; or for each of
            those and each test clip.
        """
        return frames.results_frame(self.models, self.protocol, self.data, by)

    def trained(self, name: str, fold: int = 0, repeat: int = 0, **supplied: Any) -> "Classifier":
        """Load a trained model from the results folder.

        Parameters
        ----------
        name : str
            A key of `models`.
        fold, repeat : int
            The fold, and which of the seeds, both counted from 0.
        **supplied
            Passed to `spiking.load`, for example `device="cpu"`.

        Returns
        -------
        Classifier
        """
        from spiking.models import load

        runs, folds = self._model(name).runs, len(self.protocol.fold_sizes)
        for kind, index, count in (("fold", fold, folds), ("repeat", repeat, len(runs) // folds)):
            if not -count <= index < count:
                raise SpikingError(f"There is no {kind} {index}. They count from 0 to {count - 1}.")
        model_file = runs[repeat * folds + fold % folds].model_file
        if self.folder is None or model_file is None:
            raise SpikingError(f"The trained {name} was not saved. Give `compare` an `out` folder.")
        return load(self.folder / model_file, **supplied)

    def summary(self) -> list[str | Table]:
        """Return the lines and tables that `print` shows."""
        parts: list[str | Table] = [summary.headline(self.data), self.protocol.description]
        if self.models:
            accuracy = summary.accuracy_table(self.models, self.protocol)
            costs = summary.cost_table(self.models, self.protocol)
            tuning = tuning_tables.choice_table(self.models)
            parts += [tuning or "", accuracy, costs, accuracy.caption, self.verdict()]
            if len(self.models) > 1 and any(map(summary.is_swept, self.models)):
                parts.insert(-2, summary.pair_table(self.pairs(), self.protocol))
        if detection := summary.detection_table(self.models):
            parts += [detection, detection.caption]
        return [*parts, *self.caveats(), *summary.model_notes(self.models)]

    def caveats(self) -> list[str]:
        """Return warnings about how far the scores can be trusted, and the failures."""
        failures = [f"{name} has no result: {error}" for name, error in self.failures.items()]
        caveats = summary.caveats(self.models, self.protocol, self.data)
        return caveats + tuning_tables.unequal_tuning(self.models) + failures

    def json(self) -> str:
        """Return the contents of results.json."""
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
        """Read stored results.

        Parameters
        ----------
        path : str or Path
            A results.json, or the folder that contains it.

        Returns
        -------
        Results
        """
        file = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
        try:
            stored = json.loads(file.read_bytes())
            is_later = msgspec.convert(stored, _Header).format_version > FORMAT_VERSION
            if not is_later:
                results = msgspec.convert(stored, cls)
                for model in results.models.values():  # version 1 has one seed, and no list
                    model.seed_accuracies[:] = model.seed_accuracies or [model.accuracy]
                _check_consistency(results)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise SpikingError(
                f"Cannot read results from {file}: {cause}. Give a results.json that `compare` "
                "wrote. Running the same comparison again restores it without training."
            ) from error
        if is_later:
            raise SpikingError(f"{file} is from a later release. Upgrade spiking-vision.")
        results.folder = file.parent
        return results

    def __repr__(self) -> str:
        return as_text(*self.summary())

    def _model(self, name: str) -> ModelResult:
        if name not in self.models:
            raise unknown("finished model", name, self.models)
        return self.models[name]


class _Header(msgspec.Struct):
    format_version: int


def _check_consistency(results: Results) -> None:
    """Raise a ValueError that names the inconsistent section of a hand-edited file."""
    protocol, data = results.protocol, results.data
    clips, classes = len(protocol.truth), range(len(protocol.classes))
    summaries = [data.overall, *data.classes.values()]
    rates = [*data.refresh.rates, *(one.rate for one in summaries)]
    checks = {
        "protocol": 0 < clips == len(protocol.clips) == len(protocol.groups)
        and all(index in classes for index in protocol.truth)
        and protocol.hardware in HARDWARE
        and {frozenset(sizes) for sizes in protocol.fold_sizes} == {frozenset(SPLITS)},
        "data": bool(data.classes)
        and all({*Statistics._fields} <= one.mean.keys() & one.deviation for one in summaries)
        and all(len(rate.mean_hz) == len(rate.deviation_hz) for rate in rates),
    }
    for name, model in results.models.items():
        predicted = [index for run in model.runs for index in run.predicted]
        rasters = [raster for run in model.runs for raster in run.raster.values()]
        checks[f"models.{name}"] = (
            len(predicted) == clips * sum(run.fold == 0 for run in model.runs) > 0
            and len(model.seed_accuracies) == protocol.seeds
            and all(index in classes or index == scores.NO_ANSWER for index in predicted)
            and len(model.accuracy_interval) == 2
            and len(model.fold_accuracies) == len(protocol.fold_sizes)
            and len(model.accuracy_by_time) in (0, len(protocol.times_us))
            and all(len(one["times_us"]) == len(one["neurons"]) for one in rasters)
        )
    for part, is_consistent in checks.items():
        if not is_consistent:
            raise ValueError(f"`{part}` is incomplete or inconsistent with the rest of the file")


def json_text(document: Any) -> str:
    """Serialise to strict JSON, in which NaN (from a diverged loss) becomes null."""
    finite = json.loads(json.dumps(document, default=json_default), parse_constant=lambda _: None)
    return json.dumps(finite, indent=1) + "\n"
