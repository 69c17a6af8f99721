"""Figures 4 and 5: events per millisecond, by subject, over time and by class."""

from collections.abc import Sequence

import numpy as np
from matplotlib import figure

from spiking.data import Dataset
from spiking.evaluate.survey import Scan, scan_all
from spiking.papers.neuroiv.pictures import example_classes
from spiking.report import Figure, charts

_POINTS = 10
_LABEL = "Events per ms"


def density_figures(task: str, data: Dataset) -> list[Figure]:
    scans = scan_all(data.recordings)
    events, spans = np.array([(s.statistics.events, s.statistics.duration_us) for s in scans]).T
    density = 1000 * events / np.maximum(spans, 1)
    shown = example_classes(task, data, 6)
    subjects = np.full(len(data), "all") if data.subjects is None else data.subjects
    names = np.unique(subjects)
    means = {label: np.full(len(names), np.nan) for label in data.classes}
    for label, own in means.items():
        for index, subject in enumerate(names):
            if (rows := (data.labels == label) & (subjects == subject)).any():
                own[index] = density[rows].mean()

    figures = []
    if data.subjects is not None:
        series = {label: (np.arange(1, len(names) + 1), means[label]) for label in shown}
        caption = f"Figure 4a, {task}. Mean event density of each subject."
        figures.append(charts.lines(series, "Subject", _LABEL, caption))
    curves = {}
    for label in shown:
        rows = np.flatnonzero(data.labels == label)
        own_scans = [scans[row] for row in rows if subjects[row] == subjects[rows[0]]]
        curves[label] = np.arange(1, _POINTS + 1), _over_time(own_scans)
    whose = "" if data.subjects is None else ", for one subject"
    caption = f"Figure 4b, {task}. Mean event density in each tenth of a clip{whose}."
    figures.append(charts.lines(curves, "Tenth of the clip", _LABEL, caption))
    caption = (
        f"Figure 5, {task}. A dot is a subject's mean event density, and a triangle a class's."
    )
    return [*figures, charts.chart(lambda canvas: _draw_classes(canvas, means), caption)]


def _over_time(scans: Sequence[Scan]) -> np.ndarray:
    rates = []
    for scan in scans:
        if covered_us := scan.rate.bin_us * (len(scan.rate.totals) - 1):
            rates.append(scan.rate.rates_hz(np.linspace(0, covered_us, _POINTS + 1)) / 1000)
    return np.mean(rates or [np.zeros(_POINTS)], axis=0)


def _draw_classes(canvas: figure.Figure, means: dict[str, np.ndarray]) -> None:
    axes = charts.labelled_axes(canvas, "", _LABEL)
    for index, values in enumerate(means.values()):
        spread = index + np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
        axes.plot(spread, values, "o", color=charts.COLOURS[0], alpha=0.5)
        axes.plot(index, np.nanmean(values), "^", color=charts.COLOURS[1], markersize=7)
    axes.set_xticks(range(len(means)), map(charts.shortened, means), rotation=45, ha="right")
    axes.set_ylim(bottom=0)
