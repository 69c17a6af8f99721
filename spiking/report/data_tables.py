"""Tables and sentences that describe a recording or a data set."""

from collections.abc import Mapping

from spiking.evaluate.survey import Summary, Survey
from spiking.evaluate.timing import Spectrum
from spiking.utils.formatting import Table, duration

STATISTIC_TITLES = {
    "events": "Events",
    "on_events": "ON events",
    "off_events": "OFF events",
    "on_off_ratio": "ON to OFF ratio",
    "x_mean": "X mean",
    "y_mean": "Y mean",
    "x_deviation": "X deviation",
    "y_deviation": "Y deviation",
    "x_range": "X range",
    "y_range": "Y range",
}


def statistics_table(summary: Summary) -> Table:
    """The statistics of Table 3 in the CIFAR10-DVS paper."""
    if summary.clips == 1:
        return clip_table(summary.mean)
    rows = _statistic_rows(summary.mean, summary.deviation)
    return Table(["Per clip", "Mean", "SD"], rows, "A range is the maximum minus the minimum.")


def clip_table(values: Mapping[str, float]) -> Table:
    return Table(["Statistic", "Value"], _statistic_rows(values))


def class_table(data: Survey) -> Table:
    rows = [
        [
            name,
            f"{summary.clips:,}",
            f"{summary.mean['events']:,.0f}",
            duration(summary.mean["duration_us"] / 1e6),
        ]
        for name, summary in data.classes.items()
    ]
    return Table(["Class", "Clips", "Mean events", "Mean duration"], rows)


def describe_peak(spectrum: Spectrum) -> str:
    if (line := spectrum.line()) is None:
        return "no peak from screen refresh or flicker"
    return f"a peak at {line[0]:.0f} Hz has {line[1]:,.0f} times the surrounding power"


def _statistic_rows(*columns: Mapping[str, float]) -> list[list[str]]:
    rows = [["Duration", *(duration(column["duration_us"] / 1e6) for column in columns)]]
    for name, title in STATISTIC_TITLES.items():
        is_integer = name.endswith("events") or (name.endswith("range") and len(columns) == 1)
        rows.append([title, *(f"{column[name]:,.{0 if is_integer else 2}f}" for column in columns)])
    return rows
