"""The figures of a comparison."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib import figure

from spiking.evaluate.records import ModelResult
from spiking.evaluate.results import Results
from spiking.report import charts
from spiking.report.page import Figure
from spiking.utils.formatting import Table, counted, natural_order, percent

_MAX_CLASSES_WITH_COUNTS = 17
_MAX_CLASSES_WITH_NAMES = 30
_MAX_STEPS_AS_DASHES = 40
_COSTS = {
    "estimated_energy_joules": ("Estimated energy per clip", "J"),
    "latency_seconds": ("Latency from events to label", "s"),
    "parameters": ("Parameters", ""),
    "fit_seconds": ("Training time", "s"),
}


def cost_figures(results: Results) -> list[Figure]:
    """Plot accuracy against each cost that was measured."""
    return [
        _against_cost(results, cost)
        for cost in _COSTS
        if any(getattr(model, cost) for model in results.models.values())
    ]


def time_figure(results: Results) -> Figure | None:
    measured = {name: model for name, model in results.models.items() if model.accuracy_by_time}
    if not measured:
        return None
    times_ms = np.array(results.protocol.times_us) / 1000
    clips = max(sum(run.early_clips for run in model.runs) for model in measured.values())
    caption = (
        f"Accuracy on {counted(clips, 'test clip')} truncated at each time. "
        "The models were trained on whole clips."
    )
    curves = {name: (times_ms, model.accuracy_by_time) for name, model in measured.items()}
    labels = "Time since the clip began (ms)", "Accuracy"
    return charts.lines(curves, *labels, caption, shares=True, among=results.models)


def learning_figures(results: Results) -> list[Figure]:
    loss, training, validation = (
        {name: curve for name, model in results.models.items() if (curve := _curve(model, key))}
        for key in ("loss", "accuracy", "validation_accuracy")
    )
    over = ", as a mean over folds" if len(results.protocol.fold_sizes) > 1 else ""
    figures, lines = [], partial(charts.lines, among=results.models)
    if training:
        caption = f"Accuracy on the training clips{over}."
        caption += " Dashed: on the validation clips." * bool(validation)
        figures.append(
            lines(training, "Epoch", "Accuracy", caption, shares=True, dashed=validation)
        )
    if loss:
        figures.append(lines(loss, "Epoch", "Loss", f"Training loss{over}."))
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
    return charts.chart(draw, caption, height=4.2 if len(rows) > 4 else 3)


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


def raster_figure(name: str, model: ModelResult) -> Figure | None:
    run = model.runs[0]
    if not run.raster:
        return None
    steps_ms = np.unique(np.concatenate([one["times_us"] for one in run.raster.values()])) / 1000

    def draw(canvas: figure.Figure) -> None:
        panels = canvas.subplots(len(run.raster), sharex=True, squeeze=False)[:, 0]
        for axes, (layer, spikes) in zip(panels, run.raster.items(), strict=True):
            times_ms = np.array(spikes["times_us"]) / 1000
            if 1 < len(steps_ms) <= _MAX_STEPS_AS_DASHES:
                ends_ms = times_ms + 0.8 * min(np.diff(steps_ms).min(), steps_ms[-1] / 7)
                axes.hlines(spikes["neurons"], times_ms, ends_ms, lw=0.4, rasterized=True)
            else:
                size = 20 if len(set(spikes["neurons"])) < 20 else 3
                axes.scatter(times_ms, spikes["neurons"], size, marker="|", lw=1, rasterized=True)
            title = f"{charts.shortened(layer)}: {counted(spikes['spikes'], 'spike')}"
            axes.set_title(title, loc="left", size=8, pad=2)
            axes.locator_params(axis="y", nbins=2, integer=True)
        panels[-1].set_xlabel("Time since the clip began (ms)")
        canvas.supylabel("Neuron", size=9)

    caption = f"{name}: spikes on one test clip of the class {run.raster_label}."
    if any(len(spikes["neurons"]) < spikes["spikes"] for spikes in run.raster.values()):
        caption += " A busy layer shows a sample of its neurons."
    return charts.chart(draw, caption, height=0.7 + 0.9 * len(run.raster))


def firing_figure(name: str, model: ModelResult) -> Figure | None:
    rates = {layer: rate for layer, rate in model.firing_rates.items() if rate is not None}
    if not rates:
        return None
    caption = f"{name}: firing rate by layer, on test clips."
    label = "Neuron steps with a spike"
    return charts.bars(list(rates), {name: list(rates.values())}, label, caption, shares=True)


def _against_cost(results: Results, cost: str) -> Figure:
    label, unit = _COSTS[cost]
    names = [name for name, model in results.models.items() if getattr(model, cost)]

    def draw(canvas: figure.Figure) -> None:
        axes = charts.percent_axis(charts.labelled_axes(canvas, label, "Accuracy"))
        points, style_of = [], charts.styles(results.models)
        for name in names:
            model, (colour, marker) = results.models[name], style_of[name]
            value = getattr(model, cost)
            axes.plot([value, value], model.accuracy_interval, color=colour, lw=1)
            points += axes.plot(value, model.accuracy, marker, color=colour, ms=6)
        charts.log_scale(axes, "x", unit)
        decades = np.log10([getattr(results.models[name], cost) for name in names])
        axes.set_xlim(10 ** np.floor(decades.min() - 0.05), 10 ** np.ceil(decades.max() + 0.05))
        charts.legend(canvas, points, names)

    caption = f"Accuracy, with its 95% interval, against {label.lower()}."
    return charts.chart(draw, caption, height=2.4 + charts.legend_height(names))


def _curve(model: ModelResult, key: str) -> tuple[np.ndarray, list[float]] | None:
    """The mean over the folds that reached each epoch."""
    by_epoch: dict[int, list[float]] = {}
    for row in (row for run in model.runs for row in run.history):
        epoch, value = row.get("epoch"), row.get(key)
        if epoch is not None and value is not None and np.isfinite(value):
            by_epoch.setdefault(int(epoch), []).append(value)
    epochs = np.array(sorted(by_epoch))
    return (epochs, [float(np.mean(by_epoch[epoch])) for epoch in epochs]) if by_epoch else None
