"""The reproduction's tables, page and files, with the paper's numbers beside ours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spiking.evaluate import summary
from spiking.evaluate.fingerprint import versions
from spiking.evaluate.survey import Survey
from spiking.models import Classifier
from spiking.papers.cifar10_dvs import published
from spiking.papers.cifar10_dvs.trials import FORMAT_VERSION, Score
from spiking.papers.output import Reproduction
from spiking.report import Facts, Figure, Folded, Page, charts, data_figures
from spiking.utils.formatting import MISSING, Table, duration, written

_CITATION = (
    "Li, Liu, Ji, Li and Shi (2017), CIFAR10-DVS: An Event-Stream Dataset for Object "
    "Classification. Frontiers in Neuroscience 11:309."
)


@dataclass(frozen=True)
class Findings(Reproduction):
    results_name = "cifar10-dvs.json"
    table_names = ("table3", "table4", "table5")

    data: Survey
    protocol: str
    seed: int
    models: Mapping[str, Classifier]
    table_4: Mapping[str, Sequence[Score]]
    table_5: Mapping[int, Sequence[Score]]

    def notices(self) -> list[str]:
        notices = [summary.SIMULATED] * self.data.simulated
        shape = self.data.overall.clips, len(self.data.classes), self.data.sensor[:2]
        if shape != (published.RECORDINGS, published.CLASSES, published.SENSOR):
            notices.append(
                f"This run has {summary.contents(self.data)}. The paper has 10,000 in 10 classes, "
                "128x128 pixels, so its numbers do not compare with these."
            )
        return notices

    def tables(self) -> dict[str, Table]:
        tables = {"table3": self._statistics(), "table4": self._accuracies()}
        return tables | ({"table5": self._loops()} if self.table_5 else {})

    @property
    def _ours(self) -> str:
        return "Ours (simulated)" if self.data.simulated else "Ours"

    def _statistics(self) -> Table:
        rows, ours = [], self.data.overall
        for name, paper in published.TABLE_3.items():
            digits = 0 if name.endswith("events") else 2
            own = _spread((ours.mean[name], ours.deviation[name]), digits)
            rows.append([summary.STATISTIC_TITLES[name], own, _spread(paper, digits)])
        caption = (
            "Table 3. Mean ± standard deviation over recordings. The paper prints 11,852 OFF "
            "events, which has lost a digit."
        )
        return Table(["Statistic", self._ours, "Paper"], rows, caption)

    def _accuracies(self) -> Table:
        rows = []
        for name, scores in self.table_4.items():
            parts = [score.part_accuracy for score in scores if score.part_accuracy is not None]
            own, paper = _accuracy(scores), published.TABLE_4.get(name)
            per_part = _spread(_per_cent(parts) if parts else None)
            rows.append([name, _spread(own), _spread(paper), per_part])
        caption = f"Table 4. Accuracy in per cent, mean ± standard deviation. {self.protocol}"
        caption += " The paper gives few of its settings. Our defaults adapt, and pool pixels."
        if "boe-forest" in self.models:
            trees = self.models["boe-forest"].get_params()["trees"]
            caption += (
                f" Our forest has {trees:,} trees, and the paper's {published.FOREST_TREES:,}."
            )
        return Table(["Model", self._ours, "Paper", "Ours per slice or bag"], rows, caption)

    def _loops(self) -> Table:
        rows = []
        for loops, scores in self.table_5.items():
            *paper, paper_seconds = published.TABLE_5[loops]
            seconds = float(np.mean([score.seconds for score in scores]))
            times = duration(seconds), duration(paper_seconds)
            rows.append([loops, _spread(_accuracy(scores)), _spread(paper), *times])
        caption = (
            "Table 5. Accuracy of boe-svm in per cent, on the first loops of up to "
            f"{published.TABLE_5_PER_CLASS} recordings a class. Times are for one split's "
            "features, training and testing; the paper's are from a 1.7 GHz Core i5-3317U."
        )
        return Table(["Loops", self._ours, "Paper", "Our time", "Paper's time"], rows, caption)

    def _accuracy_chart(self) -> Figure:
        names = [name for name in self.table_4 if not name.startswith("knn ")]
        series = {
            self._ours: [_accuracy(self.table_4[name])[0] / 100 for name in names],
            "Paper": [published.TABLE_4.get(name, (np.nan,))[0] / 100 for name in names],
        }
        return charts.bars(names, series, "Accuracy", "Table 4's models.", shares=True)

    def _loops_chart(self) -> Figure:
        loops = list(self.table_5)
        series = {
            self._ours: (loops, [_accuracy(self.table_5[count])[0] / 100 for count in loops]),
            "Paper": (loops, [published.TABLE_5[count][0] / 100 for count in loops]),
        }
        return charts.lines(series, "Loops", "Accuracy", "Table 5's accuracies.", shares=True)

    def _page(self) -> Page:
        tables, contents = self.tables(), f"{self.data.name}: {summary.contents(self.data)}"
        page = Page("The CIFAR10-DVS benchmark", contents, self.notices())
        page.section("Classification", tables["table4"], self._accuracy_chart())
        if self.table_5:
            page.section("Number of loops", tables["table5"], self._loops_chart())
        page.section("Statistics", tables["table3"])
        page.section("Screen refresh (Figure 3)", *data_figures.refresh_figures(self.data.refresh))
        page.section("Samples (Figure 4)", data_figures.mosaic(self.data))
        page.section("Firing rate (Figure 5)", *data_figures.rate_figures(self.data))
        settings = {
            name: " ".join(f"{key}={written(value)}" for key, value in model.get_params().items())
            for name, model in self.models.items()
        }
        facts = Facts({"paper": _CITATION, "seed": self.seed} | versions())
        return page.section("Protocol", facts, Folded("Settings", [Facts(settings)]))

    def _document(self) -> dict[str, object]:
        def folds(scores: Sequence[Score]) -> dict[str, object]:
            accuracy = np.mean([score.accuracy for score in scores])
            return {"accuracy": accuracy, "folds": [score._asdict() for score in scores]}

        overall = self.data.overall
        return {
            "format_version": FORMAT_VERSION,
            "data": self.data.name,
            "simulated": self.data.simulated,
            "recordings": overall.clips,
            "protocol": self.protocol,
            "seed": self.seed,
            "versions": versions(),
            "table3": {"mean": overall.mean, "deviation": overall.deviation},
            "table4": {
                name: folds(scores) | {"settings": self.models[name].get_params()}
                for name, scores in self.table_4.items()
            },
            "table5": {loops: folds(scores) for loops, scores in self.table_5.items()},
        }


def _per_cent(shares: Sequence[float]) -> tuple[float, float]:
    return 100 * float(np.mean(shares)), 100 * float(np.std(shares, ddof=1))


def _accuracy(scores: Sequence[Score]) -> tuple[float, float]:
    return _per_cent([score.accuracy for score in scores])


def _spread(pair: Sequence[float] | None, digits: int = 2) -> str:
    return MISSING if pair is None else f"{pair[0]:,.{digits}f} ± {pair[1]:,.{digits}f}"
