"""The figures of a comparison."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import figure

from spiking.evaluate.records import CONFIDENCES, ModelResult
from spiking.evaluate.results import Results
from spiking.evaluate.scores import pareto_front
from spiking.report import charts
from spiking.report.page import Figure
from spiking.transforms.disturbances import DISTURBANCES
from spiking.utils.formatting import Table, counted, natural_order, percent

_MAX_CLASSES_WITH_COUNTS = 17
_MAX_CLASSES_WITH_NAMES = 30
_COSTS = {
    "estimated_energy_joules": ("energy", "Estimated energy per clip", "J"),
    "latency_seconds": ("latency", "Latency from events to label", "s"),
    "parameters": ("parameters", "Parameters", ""),
    "fit_seconds": ("training time", "Training time", "s"),
}


def cost_figures(results: Results) -> list[Figure]:
    """Plot accuracy against each cost that was measured."""
    return [
        _against_cost(results, cost)
        for cost in _COSTS
        if any(getattr(model, cost) for model in results.models.values())
    ]


def time_figures(results: Results) -> list[Figure]:
    measured = {name: model for name, model in results.models.items() if model.accuracy_by_time}
    if not measured:
        return []
    times_ms = np.array(results.protocol.times_us) / 1000
    folds = len(results.protocol.fold_sizes)
    clips = max(sum(run.early_clips for run in one.runs[:folds]) for one in measured.values())
    caption = (
        f"Accuracy on {counted(clips, 'test clip')} truncated at each time. "
        "The models were trained on whole clips."
    )
    curves = {name: (times_ms, model.accuracy_by_time) for name, model in measured.items()}
    lines = partial(charts.lines, shares=True, among=results.models)
    labels = "Time since the clip began (ms)", "Accuracy"
    figures = [lines(curves, *labels, caption, name="accuracy against time")]
    decisions = {
        name: tuple(np.transpose(points) / [[1000], [1]])
        for name, model in measured.items()
        if (points := model.accuracy_by_decision_us)
    }
    if decisions:
        caption = (
            "A clip is decided at the first of those times at which the calibrated confidence "
            f"reaches a level, or else at its end. The levels run from {CONFIDENCES[0]:.0%} to "
            f"{CONFIDENCES[-1]:.0%}."
        )
        labels = "Mean time to a confident decision (ms)", "Accuracy"
        figures.append(lines(decisions, *labels, caption, name="accuracy against decision time"))
    return figures


def robustness_figures(results: Results) -> list[Figure]:
    figures = []
    for kind, disturbance in DISTURBANCES.items():
        curves: dict[str, Any] = {
            name: tuple(zip(*model.robustness[kind], strict=True))
            for name, model in results.models.items()
            if kind in model.robustness
        }
        if curves:
            caption = f"Accuracy on a sample of the test clips. {disturbance.caption}"
            options: dict[str, Any] = {"among": results.models, "name": f"robustness {kind}"}
            figures.append(
                charts.lines(curves, disturbance.label, "Accuracy", caption, shares=True, **options)
            )
    return figures


def learning_figures(results: Results) -> list[Figure]:
    loss, training, validation = (
        {name: curve for name, model in results.models.items() if (curve := _curve(model, key))}
        for key in ("loss", "accuracy", "validation_accuracy")
    )
    over = ", as a mean over runs" * any(len(one.runs) > 1 for one in results.models.values())
    figures, lines = [], partial(charts.lines, among=results.models)
    if training:
        caption = f"Accuracy on the training clips{over}."
        caption += " Dashed: on the validation clips." * bool(validation)
        figures.append(
            lines(
                training,
                "Epoch",
                "Accuracy",
                caption,
                shares=True,
                dashed=validation,
                name="training accuracy",
            )
        )
    if loss:
        figures.append(lines(loss, "Epoch", "Loss", f"Training loss{over}.", name="training loss"))
    return figures


def confusion_figure(results: Results, name: str) -> Figure:
    order = natural_order(results.protocol.classes)
    counts = results.confusion(name)[np.ix_(order, [*order, -1])]
    rows = [charts.shortened(results.protocol.classes[index], 16) for index in order]
    columns = [*rows, "no answer"] if counts[:, -1].any() else rows
    counts = counts[:, : len(columns)]
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    def draw(canvas: figure.Figure) -> None:
        axes = canvas.add_subplot(xlabel="Predicted", ylabel="True")
        axes.set_title(charts.shortened(name, 40), size=10, weight="bold")
        axes.imshow(fractions**0.6, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.spines[:].set_visible(False)
        if len(columns) > len(rows):
            axes.axvline(len(rows) - 0.5, color="#8892a3", lw=0.6)
        size = 8 if len(rows) <= _MAX_CLASSES_WITH_COUNTS else 6
        named = range(0, len(rows), -(-len(rows) // _MAX_CLASSES_WITH_NAMES))
        axes.set_yticks(named, [rows[index] for index in named])
        across = [*named, *range(len(rows), len(columns))]
        rotation = 0 if max(map(len, columns)) * len(across) <= 36 else 90
        axes.set_xticks(across, [columns[index] for index in across], rotation=rotation)
        axes.tick_params(length=0, labelsize=size)
        if len(rows) <= _MAX_CLASSES_WITH_COUNTS:
            size = min(9, 330 // (len(columns) * max(len(str(counts.max())), 3)))
            for row, column in np.argwhere(counts):
                colour = "white" if fractions[row, column] > 0.4 else "black"
                text = str(counts[row, column])
                axes.text(column, row, text, ha="center", va="center", color=colour, size=size)

    caption = f"{name}: {percent(results.models[name].accuracy)}. Colours are normalised by row."
    caption += " The counts are of all the seeds." * (results.protocol.seeds > 1)
    height = 4.2 if len(rows) > 4 else 3
    return charts.chart(draw, caption, height=height, name=f"confusion {name}")


def confusion_table(results: Results, names: Sequence[str]) -> Table | None:
    """List the most frequent errors, if the matrix has too many classes to show counts."""
    classes = [*results.protocol.classes, "no answer"]
    if len(classes) - 1 <= _MAX_CLASSES_WITH_COUNTS:
        return None
    rows = []
    for name in names:
        errors = results.confusion(name)
        np.fill_diagonal(errors, 0)
        for cell in np.argsort(-errors, axis=None, kind="stable")[:5]:
            true, predicted = divmod(int(cell), len(classes))
            if errors[true, predicted]:
                rows.append([name, classes[true], classes[predicted], errors[true, predicted]])
    header = ["Model", "True", "Predicted", "Clips"]
    return Table(header, rows, "Each model's most frequent errors.", 3) if rows else None


def _against_cost(results: Results, cost: str) -> Figure:
    word, label, unit = _COSTS[cost]
    names = [name for name, model in results.models.items() if getattr(model, cost)]
    costs, accuracies = (
        np.array([getattr(results.models[name], one) for name in names])
        for one in (cost, "accuracy")
    )
    front = pareto_front(costs, accuracies)

    def draw(canvas: figure.Figure) -> None:
        axes = charts.percent_axis(charts.labelled_axes(canvas, label, "Accuracy"))
        points, style_of = [], charts.styles(results.models)
        for name in names:
            model, (colour, marker) = results.models[name], style_of[name]
            value = getattr(model, cost)
            axes.plot([value, value], model.accuracy_interval, color=colour, lw=1)
            points += axes.plot(value, model.accuracy, marker, color=colour, ms=6)
        if len(names) > 1:
            corners = [*costs[front], 10 * costs.max()], [*accuracies[front], accuracies.max()]
            axes.step(*corners, ":", where="post", color="#8892a3", lw=1, zorder=1)
        charts.log_scale(axes, "x", unit)
        decades = np.log10(costs)
        axes.set_xlim(10 ** np.floor(decades.min() - 0.05), 10 ** np.ceil(decades.max() + 0.05))
        charts.legend(canvas, points, names)

    caption = f"Accuracy, with its 95% interval, against {label.lower()}."
    caption += " The dotted line is the Pareto front." * (len(names) > 1)
    height, name = 2.4 + charts.legend_height(names), f"accuracy against {word}"
    return charts.chart(draw, caption, height=height, name=name)


def _curve(model: ModelResult, key: str) -> tuple[np.ndarray, list[float]] | None:
    """The mean over the folds that reached each epoch."""
    by_epoch: dict[int, list[float]] = {}
    for row in (row for run in model.runs for row in run.history):
        epoch, value = row.get("epoch"), row.get(key)
        if epoch is not None and value is not None and np.isfinite(value):
            by_epoch.setdefault(int(epoch), []).append(value)
    epochs = np.array(sorted(by_epoch))
    return (epochs, [float(np.mean(by_epoch[epoch])) for epoch in epochs]) if by_epoch else None
