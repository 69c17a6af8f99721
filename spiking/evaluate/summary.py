"""The tables and sentences of `print(results)`, results.csv and results.tex."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from spiking.evaluate.records import ModelResult, Pair, Protocol
from spiking.evaluate.survey import Survey
from spiking.planning.plan import Plan
from spiking.utils.formatting import Table, counted, duration, percent, quantity

Models = Mapping[str, ModelResult]

SIMULATED = "The data is simulated. Its scores do not stand in for those on real recordings."
# With fewer groups, even a model that wins on every one of them has p above 0.05.
_MIN_GROUPS_FOR_SIGNIFICANCE = 6
_FEW_CLIPS_PER_CLASS, _LONG_CLIP_SECONDS = 10, 5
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


def accuracy_table(models: Models, protocol: Protocol) -> Table:
    rows = models.values()
    columns = {
        "Model": list(models),
        "Accuracy" + " ± SD" * (protocol.seeds > 1): list(map(_accuracy, rows)),
        "95% interval": ["{:.1%}–{:.1%}".format(*model.accuracy_interval) for model in rows],
        "Balanced": [percent(model.balanced_accuracy) for model in rows],
    }
    if len(protocol.fold_sizes) > 1:
        columns["Fold SD"] = [f"{np.std(model.fold_accuracies, ddof=1):.1%}" for model in rows]
    if any(model.unanswered for model in rows):
        columns["No answer"] = [f"{model.unanswered:,}" for model in rows]
    groups = counted(len(set(protocol.groups)), protocol.group_kind)
    over = "" if protocol.group_kind == "clip" else f", with intervals over {groups}"
    caption = (
        f"Scored on {counted(len(protocol.truth), 'test clip')}{over}. "
        + f"The mean and standard deviation are over {protocol.seeds} seeds. "
        * (protocol.seeds > 1)
        + f"The majority-class baseline is {percent(protocol.majority_rate)}."
    )
    return Table(list(columns), list(zip(*columns.values(), strict=True)), caption)


def _accuracy(model: ModelResult) -> str:
    deviation = "" if model.accuracy_sd is None else f" ± {100 * model.accuracy_sd:.1f}"
    return percent(model.accuracy) + deviation


def pair_table(pairs: Sequence[Pair], protocol: Protocol) -> Table:
    rows = [
        [pair.first, pair.second, f"{100 * pair.difference:+.1f}"]
        + [format_p(p) for p in (pair.p, pair.adjusted_p)]
        for pair in pairs
    ]
    caption = f"{paired_test_description(protocol)} The adjusted p is Bonferroni's, for all pairs."
    return Table(["Model", "Against", "Difference (points)", "p", "Adjusted p"], rows, caption, 2)


def paired_test_description(protocol: Protocol) -> str:
    exact = f"An exact, two-sided test swaps two models within each {protocol.group_kind}."
    crossed = (
        " A t-test adds the variance of the seeds to that of the test data. The larger p counts."
    )
    return exact + crossed * (protocol.seeds > 1)


def cost_table(models: Models, protocol: Protocol) -> Table:
    header = ["Model", "Params", "ACs", "MACs", "Sparsity", "Energy (est.)", "Training", "Latency"]
    rows = [
        [
            name,
            *map(quantity, (model.parameters, model.accumulates, model.multiply_accumulates)),
            percent(model.spike_sparsity),
            quantity(model.estimated_energy_joules, "J"),
            *map(duration, (model.fit_seconds, model.latency_seconds)),
        ]
        for name, model in models.items()
    ]
    caption = (
        "Effective accumulates (ACs), multiply-accumulates (MACs), energy and latency are per "
        f"clip. Energy is an estimate for the profile {protocol.hardware}, not a measurement."
    )
    return Table(header, rows, caption)


def detection_table(models: Models) -> Table | None:
    scored = {name: one.detection for name, one in models.items() if one.detection}
    if not scored:
        return None
    rows = [
        [
            name,
            *map(percent, (one.precision, one.recall, one.f1)),
            f"{one.false_alarms_per_hour:,.1f}",
            duration(one.median_delay_us and one.median_delay_us / 1e6),
        ]
        for name, one in scored.items()
    ]
    found = models[next(iter(scored))].runs[0].timelines
    seconds = sum(one.end_us - one.start_us for one in found) / 1e6
    caption = (
        f"Detection of {counted(sum(len(one.labelled) for one in found), 'labelled segment')} in "
        f"{duration(seconds)} of continuous recording. The delay is the median from a segment's "
        "onset to the decision."
    )
    header = ["Model", "Precision", "Recall", "F1", "False alarms an hour", "Delay"]
    return Table(header, rows, caption)


def latex(models: Models, protocol: Protocol, data: Survey) -> str:
    """The accuracy table above the cost table; side by side they would overflow the page."""
    corner = "Model (simulated data)" if data.simulated else "Model"
    accuracy, costs = (
        replace(table, header=[corner, *table.header[1:]])
        for table in (accuracy_table(models, protocol), cost_table(models, protocol))
    )
    accuracy = replace(accuracy, caption=f"{headline(data)}\n{accuracy.caption}")
    return f"{accuracy.latex()}\n\\medskip\n{costs.latex()}"


def metrics_table(models: Models, protocol: Protocol, data: Survey) -> Table:
    """The unrounded metrics, under their names in results.json."""
    rows = [
        [name, model.accuracy, *model.accuracy_interval]
        + [getattr(model, column) for column in _CSV_COLUMNS]
        + [protocol.majority_rate, data.name, data.simulated]
        + [model.accuracy_sd, protocol.seeds, protocol.hardware]
        for name, model in models.items()
    ]
    header = ["model", "accuracy", "accuracy_low", "accuracy_high", *_CSV_COLUMNS]
    header += ["majority_rate", "data", "simulated", "accuracy_sd", "seeds", "hardware"]
    return Table(header, rows)


def is_swept(name: str) -> bool:
    """Whether a row is one of a sweep's, which are named like "snn epochs=5"."""
    return bool(re.search(r" \w+=", name))


def sweep_advice(names: Sequence[str]) -> str:
    if all(re.fullmatch(r"[^=]* seed=\d+", name) for name in names):
        return "These rows differ only by luck. For their mean and a test, use --seeds."
    return (
        "A sweep names no winner, since its best row would be chosen on the test clips. To choose "
        "a value, use --tune."
    )


def verdict(pairs: Sequence[Pair], seeds: int = 1) -> str:
    """A sentence on the two most accurate models, or "" if there is only one."""
    if not pairs:
        return ""
    pair = pairs[0]
    if pair.difference == 0:
        return f"{pair.first} and {pair.second} are equally accurate on these clips."
    kind = "p" if pair.p == pair.adjusted_p else "adjusted p"
    p = format_p(pair.adjusted_p)
    strength = "which is significant" if pair.adjusted_p < 0.05 else "which is not significant"
    test = "paired test" + f" over {seeds} seeds" * (seeds > 1)
    return (
        f"{pair.first} leads {pair.second} by {100 * pair.difference:.1f} points, {strength} "
        f"({test}, {kind} {p if p.startswith('<') else f'= {p}'})."
    )


def format_p(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def caveats(models: Models, protocol: Protocol, data: Survey) -> list[str]:
    found = [SIMULATED] if data.simulated else []
    if (groups := len(set(protocol.groups))) < _MIN_GROUPS_FOR_SIGNIFICANCE:
        found.append(
            f"The test covers only {counted(groups, protocol.group_kind)}, so the intervals are "
            f"wide. A significant difference needs at least {_MIN_GROUPS_FOR_SIGNIFICANCE}."
        )
    clips, seconds = data.overall.clips, data.overall.mean["duration_us"] / 1e6
    if clips < _FEW_CLIPS_PER_CLASS * len(data.classes) and seconds > _LONG_CLIP_SECONDS:
        found.append(
            f"There are only {clips:,} clips, of {duration(seconds)} on average. If a short "
            "segment is enough to show the class, cut them up, for example with --clip 200ms."
        )
    kinds = [model.model_class for name, model in models.items() if not is_swept(name)]
    if len(set(kinds)) < len(kinds):
        found.append(
            "One model has several rows. Choosing the best of them selects on test data, so its "
            "score is optimistic."
        )
    return found


def model_notes(models: Models) -> list[str]:
    names_by_note: dict[str, list[str]] = {}
    for name, model in models.items():
        for note in model.notes:
            names_by_note.setdefault(note, []).append(name)
    return [f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]


def plan_table(models: Models) -> Table | None:
    """What the models chose from the first fold's training clips. Those that agree share a row."""
    names_by_row: dict[tuple[str, ...], list[str]] = {}
    for name, model in models.items():
        plan = Plan(model.runs[0].plan)
        for row in plan.table().rows:
            if not plan.is_given(row[0]):
                names_by_row.setdefault(tuple(row), []).append(name)
    order = list(dict.fromkeys(setting for setting, *_ in names_by_row))
    rows = [
        [setting, "all" if len(names) == len(models) else ", ".join(names), value, reason]
        for (setting, value, reason), names in names_by_row.items()
    ]
    rows.sort(key=lambda row: order.index(row[0]))
    has_folds = any(len(model.runs) > 1 for model in models.values())
    caption = (
        "Chosen from the training clips alone."
        + " Each fold chooses anew; this is the first." * has_folds
    )
    return Table(["Setting", "Models", "Value", "Reason"], rows, caption, 4) if rows else None


def headline(data: Survey) -> str:
    return f"{data.name}: {contents(data)}"


def contents(data: Survey) -> str:
    clips = counted(data.overall.clips, "simulated clip" if data.simulated else "clip")
    subjects = f" from {counted(data.subjects, 'subject')}" if data.subjects else ""
    classes = f" in {counted(len(data.classes), 'class')}" * (data.overall.clips > 1)
    return f"{clips}{classes}{subjects}, {data.sensor} pixels"
