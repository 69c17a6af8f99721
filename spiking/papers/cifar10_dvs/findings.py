"""The tables, report and JSON of the reproduction, with the paper's numbers next to ours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spiking.evaluate import summary
from spiking.evaluate.records import ModelResult
from spiking.evaluate.results import Results
from spiking.papers.cifar10_dvs import published
from spiking.report import Facts, Figure, Folded, Page, charts, data_figures
from spiking.report.comparison import settings_facts
from spiking.report.data_tables import STATISTIC_TITLES
from spiking.utils.formatting import MISSING, Table, duration

FORMAT_VERSION = 1
_CITATION = (
    "Li, Liu, Ji, Li and Shi (2017), CIFAR10-DVS: An Event-Stream Dataset for Object "
    "Classification. Frontiers in Neuroscience 11:309."
)


@dataclass(frozen=True)
class Findings:
    table_4: Results
    table_5: Mapping[int, ModelResult]

    def notices(self) -> list[str]:
        data = self.table_4.data
        notices = [summary.SIMULATED] * data.simulated
        shape = data.overall.clips, len(data.classes), data.sensor[:2]
        if shape != (published.RECORDINGS, published.CLASSES, published.SENSOR):
            notices.append(
                f"This run has {summary.contents(data)}. The paper has 10,000 in 10 classes, "
                "128x128 pixels, so its numbers are not comparable."
            )
        return notices

    def tables(self) -> dict[str, Table | None]:
        loops = self._loops() if self.table_5 else None
        return {"table3": self._statistics(), "table4": self._accuracies(), "table5": loops}

    @property
    def _ours(self) -> str:
        return "Ours (simulated)" if self.table_4.data.simulated else "Ours"

    def _statistics(self) -> Table:
        rows, ours = [], self.table_4.data.overall
        for name, paper in published.TABLE_3.items():
            digits = 0 if name.endswith("events") else 2
            own = _plus_minus((ours.mean[name], ours.deviation[name]), digits)
            rows.append([STATISTIC_TITLES[name], own, _plus_minus(paper, digits)])
        caption = (
            "Table 3. Mean ± standard deviation over recordings. The paper prints 11,852 OFF "
            "events, which is missing a digit."
        )
        return Table(["Statistic", self._ours, "Paper"], rows, caption)

    def _accuracies(self) -> Table:
        rows, models = [], self.table_4.models
        for name, model in models.items():
            parts = [run.part_accuracy for run in model.runs if run.part_accuracy is not None]
            paper = _plus_minus(published.TABLE_4.get(name))
            rows.append([name, _percentages(model.fold_accuracies), paper, _percentages(parts)])
        caption = (
            "Table 4. Accuracy in per cent, mean ± standard deviation. "
            f"{self.table_4.protocol.description} The paper gives few of its settings. Our "
            "defaults adapt to the data and downsample it."
        )
        if "boe-forest" in models:
            trees = models["boe-forest"].settings["trees"]
            caption += (
                f" Our forest has {trees:,} trees; the paper's has {published.FOREST_TREES:,}."
            )
        return Table(["Model", self._ours, "Paper", "Ours per slice or bag"], rows, caption)

    def _loops(self) -> Table:
        rows = []
        for loops, model in self.table_5.items():
            *paper, paper_seconds = published.TABLE_5[loops]
            seconds = max(run.total_seconds for run in model.runs)
            times = duration(seconds), duration(paper_seconds)
            rows.append([loops, _percentages(model.fold_accuracies), _plus_minus(paper), *times])
        caption = (
            "Table 5. Accuracy of boe-svm in per cent, on the first loops of up to "
            f"{published.TABLE_5_PER_CLASS} recordings per class. Our time is that of the "
            "slowest fold, which includes reading and features unless they were cached. The "
            "paper's is for one split on a 1.7 GHz Core i5-3317U."
        )
        return Table(["Loops", self._ours, "Paper", "Our time", "Paper's time"], rows, caption)

    def _accuracy_chart(self) -> Figure:
        names = [name for name in self.table_4.models if not name.startswith("knn ")]
        series = {
            self._ours: [_accuracy(self.table_4.models[name]) for name in names],
            "Paper": [published.TABLE_4.get(name, (np.nan,))[0] / 100 for name in names],
        }
        return charts.bars(names, series, "Accuracy", "Table 4's models.", shares=True)

    def _loops_chart(self) -> Figure:
        loops = list(self.table_5)
        series = {
            self._ours: (loops, [_accuracy(self.table_5[count]) for count in loops]),
            "Paper": (loops, [published.TABLE_5[count][0] / 100 for count in loops]),
        }
        return charts.lines(series, "Loops", "Accuracy", "Table 5's accuracies.", shares=True)

    def page(self) -> Page:
        tables, results, data = self.tables(), self.table_4, self.table_4.data
        page = Page("The CIFAR10-DVS benchmark", summary.headline(data), self.notices())
        page.section("Classification", tables["table4"], self._accuracy_chart())
        if self.table_5:
            page.section("Number of loops", tables["table5"], self._loops_chart())
        page.section("Statistics", tables["table3"])
        page.section("Screen refresh (Figure 3)", *data_figures.refresh_figures(data.refresh))
        page.section("Samples (Figure 4)", data_figures.mosaic(data))
        page.section("Firing rate (Figure 5)", *data_figures.rate_figures(data))
        facts = Facts({"paper": _CITATION, "seed": results.protocol.seed} | results.versions)
        return page.section("Protocol", facts, Folded("Settings", [settings_facts(results)]))

    def document(self) -> dict[str, object]:
        results, data = self.table_4, self.table_4.data
        return {
            "format_version": FORMAT_VERSION,
            "data": data.name,
            "simulated": data.simulated,
            "recordings": data.overall.clips,
            "protocol": results.protocol.description,
            "seed": results.protocol.seed,
            "versions": results.versions,
            "table3": {"mean": data.overall.mean, "deviation": data.overall.deviation},
            "table4": {
                name: _fold_scores(model) | {"settings": model.settings}
                for name, model in results.models.items()
            },
            "table5": {loops: _fold_scores(model) for loops, model in self.table_5.items()},
        }


def _fold_scores(model: ModelResult) -> dict[str, object]:
    folds = [
        {
            "accuracy": accuracy,
            "part_accuracy": run.part_accuracy,
            "seconds": run.total_seconds,
        }
        for accuracy, run in zip(model.fold_accuracies, model.runs, strict=True)
    ]
    return {"accuracy": _accuracy(model), "folds": folds}


def _accuracy(model: ModelResult) -> float:
    """The mean over folds, as in the paper. `model.accuracy` pools the test clips instead."""
    return float(np.mean(model.fold_accuracies))


def _percentages(scores: Sequence[float]) -> str:
    return (
        f"{100 * np.mean(scores):.2f} ± {100 * np.std(scores, ddof=1):.2f}" if scores else MISSING
    )


def _plus_minus(pair: Sequence[float] | None, digits: int = 2) -> str:
    return MISSING if pair is None else f"{pair[0]:,.{digits}f} ± {pair[1]:,.{digits}f}"
