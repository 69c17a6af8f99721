"""Results and surveys as tables and sentences, shared by the terminal, the page and the exports."""

from collections.abc import Mapping
from dataclasses import replace
from io import StringIO
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console

from spiking.evaluate.timing import Spectrum
from spiking.utils.formatting import Table, counted, duration, percent, quantity, say

if TYPE_CHECKING:
    from spiking.evaluate.results import Pair, Results
    from spiking.evaluate.survey import Summary, Survey

SIMULATED = "The data is simulated. Its scores do not stand in for those on real recordings."
# With fewer groups, even a model that wins on every one of them has p above 0.05.
_FEWEST_GROUPS_FOR_A_TEST = 6
_FEW_CLIPS_A_CLASS, _LONG_CLIP_SECONDS = 10, 5
_CSV_COLUMNS = (
    "balanced_accuracy",
    "unanswered",
    "parameters",
    "accumulates",
    "multiply_accumulates",
    "spike_sparsity",
    "estimated_energy_joules",
    "fit_seconds",
    "latency_seconds",
)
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


def accuracy_table(results: "Results") -> Table:
    models = results.models.values()
    columns = {
        "Model": list(results.models),
        "Accuracy": [percent(model.accuracy) for model in models],
        "95% interval": ["{:.1%}–{:.1%}".format(*model.accuracy_interval) for model in models],
        "Balanced": [percent(model.balanced_accuracy) for model in models],
    }
    if len(results.protocol.fold_sizes) > 1:
        deviations = [np.std(model.fold_accuracies, ddof=1) for model in models]
        columns["Fold SD"] = [percent(float(deviation)) for deviation in deviations]
    if any(model.unanswered for model in models):
        columns["No answer"] = [f"{model.unanswered:,}" for model in models]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), _scope(results))


def cost_table(results: "Results") -> Table:
    header = ["Model", "Params", "ACs", "MACs", "Sparsity", "Energy (est.)", "Training", "Latency"]
    rows = [
        [
            name,
            *map(quantity, (model.parameters, model.accumulates, model.multiply_accumulates)),
            percent(model.spike_sparsity),
            quantity(model.estimated_energy_joules, "J"),
            *map(duration, (model.fit_seconds, model.latency_seconds)),
        ]
        for name, model in results.models.items()
    ]
    caption = (
        "Effective accumulates (ACs), multiply-accumulates (MACs), energy and latency are per "
        "clip. Energy is an estimate from those counts, not a measurement."
    )
    return Table(header, rows, caption)


def latex(results: "Results") -> str:
    """The two tables, one under the other: side by side they would run off the page."""
    corner = "Model (simulated data)" if results.data.simulated else "Model"
    accuracy, costs = (
        replace(table, header=[corner, *table.header[1:]])
        for table in (accuracy_table(results), cost_table(results))
    )
    accuracy = replace(accuracy, caption=f"{headline(results.data)}\n{accuracy.caption}")
    return f"{accuracy.latex()}\n\\medskip\n{costs.latex()}"


def number_table(results: "Results") -> Table:
    """The figures unrounded, under their names in results.json."""
    shared = (results.protocol.majority_rate, results.data.name, results.data.simulated)
    rows = [
        [name, model.accuracy, *model.accuracy_interval]
        + [getattr(model, column) for column in _CSV_COLUMNS]
        + list(shared)
        for name, model in results.models.items()
    ]
    header = ["model", "accuracy", "accuracy_low", "accuracy_high", *_CSV_COLUMNS]
    return Table([*header, "majority_rate", "data", "simulated"], rows)


def pair_table(results: "Results") -> Table:
    rows = [
        [pair.first, pair.second, f"{100 * pair.difference:.1f}", _p(pair.p), _p(pair.adjusted_p)]
        for pair in results.pairs()
    ]
    caption = (
        f"An exact paired test that swaps two models within each {results.protocol.group_kind}. "
        "The adjusted p allows for every possible pair of models (Bonferroni)."
    )
    return Table(["Model", "Against", "Lead (points)", "p", "Adjusted p"], rows, caption, 2)


def verdict(results: "Results") -> str:
    """How the two most accurate models differ; empty with fewer than two."""
    return next(map(_difference, results.pairs()), "")


def cautions(results: "Results") -> list[str]:
    """What a reader must know before trusting the table."""
    protocol = results.protocol
    found = [SIMULATED] if results.data.simulated else []
    if (groups := len(set(protocol.groups))) < _FEWEST_GROUPS_FOR_A_TEST:
        found.append(
            f"The test covers only {counted(groups, protocol.group_kind)}, so the intervals are "
            f"wide and no difference can be significant: that takes {_FEWEST_GROUPS_FOR_A_TEST}."
        )
    overall = results.data.overall
    is_few = overall.clips < _FEW_CLIPS_A_CLASS * len(results.data.classes)
    if is_few and (seconds := overall.mean["duration_us"] / 1e6) > _LONG_CLIP_SECONDS:
        found.append(
            f"There are only {overall.clips:,} clips, of {duration(seconds)} on average. If a "
            "short part shows the class too, cut them into many, as with --clip 200ms."
        )
    kinds = [model.model_class for model in results.models.values()]
    if len(set(kinds)) < len(kinds):
        found.append(
            "One model has several rows. Picking its best setting here would be picking on test "
            "data, which makes that score optimistic."
        )
    return found + [f"{name} has no result: {why}" for name, why in results.failures.items()]


def model_notes(results: "Results") -> list[str]:
    names_by_note: dict[str, list[str]] = {}
    for name, model in results.models.items():
        for note in model.notes:
            names_by_note.setdefault(note, []).append(name)
    return [f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]


def show_results(results: "Results", console: Console) -> None:
    say(console, headline(results.data), results.protocol.description)
    if results.models:
        accuracy = accuracy_table(results)
        say(console, accuracy, cost_table(results), accuracy.caption, verdict(results))
    say(console, *cautions(results), *model_notes(results))


def as_text(results: "Results") -> str:
    text = StringIO()
    show_results(results, Console(file=text, width=120, force_jupyter=False))
    return text.getvalue().rstrip()


def headline(data: "Survey") -> str:
    return f"{data.name}: {contents(data)}"


def contents(data: "Survey") -> str:
    clips = counted(data.overall.clips, "simulated clip" if data.simulated else "clip")
    subjects = f" from {counted(data.subjects, 'subject')}" if data.subjects else ""
    classes = f" in {counted(len(data.classes), 'class')}" * (data.overall.clips > 1)
    return f"{clips}{classes}{subjects}, {data.sensor} pixels"


def statistics_table(summary: "Summary") -> Table:
    """The CIFAR10-DVS paper's Table 3, for any clips."""
    if summary.clips == 1:
        return clip_table(summary.mean)
    rows = _statistic_rows(summary.mean, summary.deviation)
    return Table(["Per clip", "Mean", "SD"], rows, "A range is the largest less the smallest.")


def clip_table(values: Mapping[str, float]) -> Table:
    return Table(["Statistic", "Value"], _statistic_rows(values))


def class_table(data: "Survey") -> Table:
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


def refresh_line(spectrum: Spectrum) -> str:
    if (line := spectrum.line()) is None:
        return "no line from a screen or lamp stands out"
    return f"a line at {line[0]:.0f} Hz has {line[1]:,.0f} times the power around it"


def _statistic_rows(*columns: Mapping[str, float]) -> list[list[str]]:
    rows = [["Duration", *(duration(column["duration_us"] / 1e6) for column in columns)]]
    for name, title in STATISTIC_TITLES.items():
        is_whole = name.endswith("events") or (name.endswith("range") and len(columns) == 1)
        rows.append([title, *(f"{column[name]:,.{0 if is_whole else 2}f}" for column in columns)])
    return rows


def _scope(results: "Results") -> str:
    protocol = results.protocol
    groups = counted(len(set(protocol.groups)), protocol.group_kind)
    over = "" if protocol.group_kind == "clip" else f", with intervals over {groups}"
    return (
        f"Scored on {counted(len(protocol.truth), 'test clip')}{over}. "
        f"Always naming the largest class scores {percent(protocol.majority_rate)}."
    )


def _difference(pair: "Pair") -> str:
    if pair.difference == 0:
        return f"{pair.first} and {pair.second} are equally accurate on these clips."
    kind = "p" if pair.p == pair.adjusted_p else "adjusted p"
    p = _p(pair.adjusted_p)
    strength = "more than chance explains" if pair.adjusted_p < 0.05 else "which could be chance"
    return (
        f"{pair.first} leads {pair.second} by {100 * pair.difference:.1f} points, {strength} "
        f"(paired test, {kind} {p if p.startswith('<') else f'= {p}'})."
    )


def _p(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"
