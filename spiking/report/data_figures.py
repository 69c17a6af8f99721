"""The figures that describe a data set, after Figures 3 to 5 of the CIFAR10-DVS paper."""

import numpy as np
from matplotlib import figure

from spiking.analysis.pictures import is_one_dimensional
from spiking.evaluate import summary
from spiking.evaluate.survey import SAMPLE_US, Refresh, Survey
from spiking.evaluate.timing import RateCurve
from spiking.report import charts
from spiking.report.data_tables import class_table, describe_peak, statistics_table
from spiking.report.page import Block, Figure, Folded, Mosaic, Page
from spiking.utils.formatting import counted, quantity

Curve = tuple[np.ndarray, np.ndarray]

_TIME = "Time since the clip began (ms)"
_RATE = "Events per second"
_PANEL_TITLES = ("As recorded", "Refresh removed")


def data_page(data: Survey) -> Page:
    page = Page(data.name, summary.contents(data), [summary.SIMULATED] * data.simulated)
    page.section("Samples", mosaic(data))
    page.section("Statistics", *statistics_tables(data))
    page.section("Firing rate", *rate_figures(data))
    return page.section("Screen refresh", *refresh_figures(data.refresh))


def statistics_tables(data: Survey) -> list[Block]:
    by_class = Folded("Clips by class", [class_table(data)])
    return [statistics_table(data.overall), by_class if len(data.classes) > 1 else None]


def mosaic(data: Survey) -> Mosaic:
    """Show the sample images of each class.

    Parameters
    ----------
    data : Survey
        The result of `spiking.evaluate.survey.survey`.

    Returns
    -------
    Mosaic
        A block for `Page.section`.
    """
    view = f"its busiest {SAMPLE_US // 1000} ms"
    if is_one_dimensional(data.sensor):
        view = "a raster of its whole duration, with time to the right and channel upwards"
    caption = f"Random clips, each showing {view}. Orange is ON and blue is OFF."
    return Mosaic({name: one.samples for name, one in data.classes.items()}, caption, "samples")


def rate_figures(data: Survey) -> list[Figure]:
    """The firing rate over time: of all clips, then of each class."""
    overall = data.overall.rate
    if not overall.mean_hz:
        return []

    def draw(canvas: figure.Figure) -> None:
        axes = charts.labelled_axes(canvas, _TIME, _RATE)
        times_ms, mean = _points(overall)
        low, high = np.maximum(mean - overall.deviation_hz, 0), mean + overall.deviation_hz
        axes.fill_between(times_ms, low, high, alpha=0.2, lw=0)
        axes.plot(times_ms, mean, lw=1)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(lambda value, _: quantity(value))

    clips = counted(data.overall.clips, "clip")
    caption = f"The mean firing rate of {clips}, with a band of one standard deviation."
    if data.overall.clips == 1:
        caption = "The clip's firing rate."
    figures = [charts.chart(draw, caption, height=3.1, name="event rate")]
    if len(data.classes) > 1:
        by_rate = sorted(
            data.classes, key=lambda name: np.mean(data.classes[name].rate.mean_hz or 0)
        )
        spread = np.linspace(0, len(by_rate) - 1, len(charts.COLOURS)).round().astype(int)
        shown = {by_rate[index] for index in spread}
        curves = {name: _points(one.rate) for name, one in data.classes.items() if name in shown}
        caption = "The mean firing rate of each class."
        if len(shown) < len(by_rate):
            caption = f"The same for {len(shown)} classes, from the quietest to the busiest."
        figures.append(charts.lines(curves, _TIME, _RATE, caption, name="event rate by class"))
    return figures


def refresh_figures(refresh: Refresh) -> list[Figure]:
    """Plot one clip's spectrum and, if it has a peak, the effect of refresh removal."""
    before, after = refresh.spectra
    if not any(before.power):
        return []
    spectra = [(one.frequencies_hz, np.maximum(one.power, 0.1)) for one in refresh.spectra]
    labels = "Frequency (Hz)", "Power (random events = 1)"
    caption = f"The spectrum of the timestamps of {refresh.clip}: {describe_peak(before)}."
    if before.line() is None:
        return [_before_and_after(spectra[:1], labels, caption, log_y=True)]
    caption += f" After refresh removal, {describe_peak(after)}."
    flattening = (
        "The start of the same clip. Refresh removal flattens every change of rate, so a model "
        "gets re-timed clips only with remove_refresh=true."
    )
    return [
        _before_and_after(spectra, labels, caption, log_y=True),
        _before_and_after(list(map(_points, refresh.rates)), (_TIME, _RATE), flattening),
    ]


def _before_and_after(
    curves: list[Curve], labels: tuple[str, str], caption: str, log_y: bool = False
) -> Figure:
    def draw(canvas: figure.Figure) -> None:
        panels = canvas.subplots(len(curves), sharex=True, sharey=True, squeeze=False)[:, 0]
        for axes, curve, title in zip(panels, curves, _PANEL_TITLES, strict=False):
            axes.plot(*curve, lw=0.8)
            axes.set_title(title, loc="left", size=9)
            axes.yaxis.set_major_formatter(lambda value, _: quantity(value))
            if log_y:
                charts.log_scale(axes, "y")
        panels[-1].set_xlabel(labels[0])
        canvas.supylabel(labels[1], size=9)

    return charts.chart(
        draw,
        caption,
        height=2.2 + 0.6 * len(curves),
        name="spectrum" if log_y else "refresh removal",
    )


def _points(rate: RateCurve) -> Curve:
    return (np.arange(len(rate.mean_hz)) + 0.5) * rate.bin_us / 1000, np.array(rate.mean_hz)
