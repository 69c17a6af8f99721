"""The tables, report and JSON of the reproduction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from spiking.evaluate import summary
from spiking.papers.neuroiv import pictures, published, tables
from spiking.papers.neuroiv.density import density_figures
from spiking.papers.neuroiv.study import Study
from spiking.report import Facts, Figure, Folded, Page, charts
from spiking.report.comparison import version_facts
from spiking.utils.formatting import Table
from spiking.utils.parallel import core_count

FORMAT_VERSION = 1
_MISSING_TABLE_NOTES = {
    "table4": "Table IV needs cnn-lstm among the models.",
    "table6": "Table VI needs c3d or a spiking model, and unseen subjects' clips whose light tag "
    "is low.",
    "table7": "Table VII needs a video network, and rgb, depth, infrared or grey frames for every "
    "clip.",
    "table8": "Table VIII needs one of the four video networks.",
}


@dataclass(frozen=True)
class Findings:
    studies: Sequence[Study]
    quick: bool

    def notices(self) -> list[str]:
        notices = [summary.SIMULATED] * any(study.data.simulated for study in self.studies)
        notices += ["This is a quick run, which only checks the set-up."] * self.quick
        for study in self.studies:
            task, classes = published.TASKS.get(study.name), len(study.data.classes)
            if task is None:
                notices.append(f"{study.name} is not one of the paper's three tasks.")
            elif classes != len(task.classes):
                notices.append(
                    f"{study.name} has {classes} classes here and {len(task.classes)} in the paper."
                )
            if study.data.subjects is None:
                notices.append(
                    f"{study.name} names no subjects, so a person may be on both sides of its "
                    "split. Add a subject column."
                )
        return notices + self._model_notices()

    def _model_notices(self) -> list[str]:
        models_of: dict[str, dict[str, None]] = {}
        for study in self.studies:
            results = study.results
            for name in published.NETWORKS:
                if name in results.models and (notes := results.models[name].notes):
                    models_of.setdefault(" ".join(notes), {})[name] = None
            for run, error in results.failures.items():
                models_of.setdefault(f"Failed on {study.name}: {error}", {})[run] = None
        return [f"{', '.join(names)}: {note}" for note, names in models_of.items()]

    def tables(self) -> dict[str, Table | None]:
        return {
            "table4": tables.by_window(self.studies),
            "table5": tables.by_task(self.studies),
            "table6": tables.by_light(self.studies),
            "table7": tables.by_modality(self.studies),
            "table8": tables.time_per_frame(self.studies, self._device()),
        }

    def _device(self) -> str:
        runs = (run for study in self.studies for run in study.results.models.values())
        on_gpu = torch.cuda.is_available() and any(
            run.settings.get("device", "cpu") != "cpu" for run in runs
        )
        return torch.cuda.get_device_name() if on_gpu else f"{core_count()} CPU cores"

    def page(self) -> Page:
        shown = {name: table or _MISSING_TABLE_NOTES[name] for name, table in self.tables().items()}
        studies = self.studies
        contents = "; ".join(f"{s.name}: {summary.contents(s.results.data)}" for s in studies)
        page = Page("The NeuroIV experiments", contents, self.notices())
        page.section("Models and tasks", shown["table5"], *map(_task_chart, studies))
        page.section("Encoders and windows", shown["table4"], *map(_window_chart, studies))
        page.section("Light", shown["table6"])
        page.section("Modalities", shown["table7"])
        page.section("Time per frame", shown["table8"])
        densities = (one for s in studies for one in density_figures(s.name, s.data))
        page.section("Event density", *densities)
        page.section("Event clouds", *(pictures.clouds(s.name, s.data) for s in studies))
        strips = (pictures.strips(s.name, s.data) for s in studies)
        page.section("Encoded frames", *strips, *self._window_pictures())
        splits = {study.name: study.results.protocol.description for study in studies}
        details = "Each task's folder has its own report.html, with notes and settings."
        facts = Facts(
            {"Paper": published.CITATION, "Seed": studies[0].results.protocol.seed} | splits
        )
        versions = Folded("Versions", [version_facts(studies[0].results)])
        return page.section("Protocol", facts, details, versions)

    def _window_pictures(self) -> list[Figure]:
        """Figures 8 and 9 show a gesture and a gaze, or two classes where there is one task."""
        last_two = self.studies[::-1][:2]
        examples = [
            (study.name, study.data, label)
            for study in last_two
            for label in pictures.example_classes(study.name, study.data, 3 - len(last_two))
        ]
        return [pictures.windows(number, *one) for number, one in enumerate(examples, 8)]

    def document(self) -> dict[str, object]:
        def nested(values: dict) -> dict[str, dict[str, float]]:
            outer: dict[str, dict[str, float]] = {}
            for (first, second), value in values.items():
                outer.setdefault(first, {})[str(second)] = value
            return outer

        tasks = {
            study.name: {
                "simulated": study.data.simulated,
                "protocol": study.results.protocol.description,
                "accuracy": nested(study.accuracy),
                "accuracy_by_window_ms": nested(study.by_window),
                "low_light_accuracy": nested(study.low_light),
                "seconds_per_frame": nested(study.seconds_per_frame),
                "failures": study.results.failures,
            }
            for study in self.studies
        }
        return {"format_version": FORMAT_VERSION, "notices": self.notices(), "tasks": tasks}


def _ours(study: Study) -> str:
    return "Ours, on simulated data" if study.data.simulated else "Ours"


def _task_chart(study: Study) -> Figure:
    names = [name for name, modality in study.accuracy if modality == "events"]
    series = {_ours(study): [study.accuracy[name, "events"] for name in names]}
    if paper := published.TABLE_5.get(study.name):
        series["Paper"] = [paper.get(name, np.nan) / 100 for name in names]
    return charts.bars(names, series, "Accuracy", f"Table V, {study.title}.", shares=True)


def _window_chart(study: Study) -> Figure | None:
    if not study.by_window:
        return None
    windows = published.WINDOWS_MS
    ours = {
        name: (windows, [study.by_window.get((name, ms), np.nan) for ms in windows])
        for name in published.TABLE_4
    }
    caption, paper = f"Figure 10. Accuracy of cnn-lstm on {study.title}.", None
    if study.name == "gesture":
        paper = {name: (windows, np.divide(row, 100)) for name, row in published.TABLE_4.items()}
        caption += " The paper's lines are dashed."
    return charts.lines(ours, "Window, ms", "Accuracy", caption, shares=True, dashed=paper)
