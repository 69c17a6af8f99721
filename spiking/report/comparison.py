"""The report of a comparison."""

import os
from dataclasses import replace
from pathlib import Path

from spiking.errors import SpikingError
from spiking.evaluate import summary
from spiking.evaluate.records import JOULES_PER_ACCUMULATE, JOULES_PER_MULTIPLY_ACCUMULATE
from spiking.evaluate.results import REPORT, Results
from spiking.report import data_figures, model_figures
from spiking.report.page import Block, Facts, Figure, Folded, Page
from spiking.utils.files import PathLike
from spiking.utils.formatting import Table, counted, format_setting, percent, quantity

_MAX_MODELS_IN_FIGURES = 12
_MAX_UNFOLDED_FIGURES = 4


def write_report(results: Results | PathLike, path: PathLike | None = None) -> Path:
    """Write the HTML report of a comparison.

    Parameters
    ----------
    results : Results, str or Path
        The results, their folder, or their results.json.
    path : str or Path, optional
        An .html file, or a folder for report.html. By default it is the results' folder.

    Returns
    -------
    Path
        The file that was written.
    """
    if not isinstance(results, Results):
        results = Results.load(results)
    if path is None:
        if results.folder is None:
            raise SpikingError('These results have no folder. Give a path, such as "report.html".')
        path = results.folder
    page = Path(path)
    if page.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        page /= REPORT
    return comparison_page(results).write(page)


def comparison_page(results: Results) -> Page:
    data, models = results.data, results.models
    names = " against ".join(models)
    subject = names if 0 < len(models) <= 2 and len(names) < 40 else counted(len(models), "model")
    page = Page(f"{subject} on {data.name}", summary.contents(data), results.caveats())
    if models:
        _add_models(page, results)
    page.section(
        "Data",
        data_figures.mosaic(data),
        *data_figures.rate_figures(data),
        *data_figures.refresh_figures(data.refresh),
        *data_figures.statistics_tables(data),
    )
    page.section("Protocol", _protocol_facts(results), _fold_table(results))
    page.section("Plan", summary.plan_table(models))
    page.section("Settings", settings_facts(results) if models else None)
    return page.section("Versions", version_facts(results))


def _pair_table(results: Results) -> Table:
    rows = [
        [pair.first, pair.second, f"{100 * pair.difference:.1f}"]
        + [summary.format_p(p) for p in (pair.p, pair.adjusted_p)]
        for pair in results.pairs()
    ]
    caption = (
        f"An exact paired test that swaps two models within each {results.protocol.group_kind}. "
        "The adjusted p is Bonferroni-corrected for all pairs of models."
    )
    return Table(["Model", "Against", "Lead (points)", "p", "Adjusted p"], rows, caption, 2)


def _protocol_facts(results: Results) -> Facts:
    protocol = results.protocol
    kind = protocol.group_kind
    interval = "Clopper-Pearson, 95%"
    if kind != "clip":
        interval += f", widened because clips of one {kind} are not independent"
    return Facts(
        {
            "Split": f"{protocol.description} Every model has the same split.",
            "Seed": protocol.seed,
            "Accuracy": "The fraction of test clips that are labelled correctly; no answer counts "
            "as an error. Balanced accuracy is the mean over classes.",
            "Interval": f"{interval}. It covers the choice of test data, not the training seed.",
            "Paired test": f"Exact and two-sided: it swaps the two models within each {kind}.",
            "Operations": "Products whose input and weight are both non-zero, on a sample of the "
            "test clips. Sparsity is the fraction of neuron steps without a spike.",
            "Energy": f"An estimate: {quantity(JOULES_PER_ACCUMULATE, 'J')} per AC and "
            f"{quantity(JOULES_PER_MULTIPLY_ACCUMULATE, 'J')} per MAC (32-bit, 45 nm; Horowitz "
            "2014). It leaves out memory traffic, neuron updates and encoding.",
            "Times": "Training is one whole fit, reading and encoding included; the first also "
            "includes start-up. Latency is the median time from one clip's events "
            "in memory to its label.",
        }
    )


def settings_facts(results: Results) -> Facts:
    return Facts(
        {
            name: ", ".join(
                f"{key}={format_setting(value)}" for key, value in model.settings.items()
            )
            for name, model in results.models.items()
        }
    )


def version_facts(results: Results) -> Facts:
    machines = {run.machine for model in results.models.values() for run in model.runs}
    return Facts(results.versions | ({"machine": "; ".join(sorted(machines))} if machines else {}))


def _add_models(page: Page, results: Results) -> None:
    models = results.models
    tables = summary.accuracy_table(models, results.protocol), summary.cost_table(models)
    pairs = Folded("Paired tests", [_pair_table(results)]) if len(models) > 2 else None
    notes = summary.model_notes(models)
    page.section("Results", results.verdict(), *tables, *notes, pairs)
    best = sorted(models, key=lambda name: -models[name].accuracy)[:_MAX_MODELS_IN_FIGURES]
    shown = {name: models[name] for name in models if name in best}
    limit = f"The figures show the {len(shown)} most accurate models." * (len(shown) < len(models))
    results = replace(results, models=shown)
    page.section("Accuracy against cost", limit, *model_figures.cost_figures(results))
    page.section("Accuracy against time", model_figures.time_figure(results))
    confusions = _folded([model_figures.confusion_figure(results, name) for name in shown])
    page.section("Confusion", *confusions, model_figures.confusion_table(results, list(shown)))
    page.section("Learning", *model_figures.learning_figures(results))
    spike_figures = (model_figures.raster_figure, model_figures.firing_figure)
    spikes = [draw(name, shown[name]) for name in shown for draw in spike_figures]
    page.section("Spikes", *_folded([figure for figure in spikes if figure]))


def _folded(figures: list[Figure]) -> list[Block]:
    rest = figures[_MAX_UNFOLDED_FIGURES:]
    return [*figures[:_MAX_UNFOLDED_FIGURES], Folded("The other models", rest) if rest else None]


def _fold_table(results: Results) -> Table | None:
    sizes = results.protocol.fold_sizes
    if len(sizes) == 1:
        return None
    splits = [split for split in sizes[0] if any(size[split] for size in sizes)]
    rows = [
        [f"{split.capitalize()} clips", *(f"{size[split]:,}" for size in sizes)] for split in splits
    ]
    rows += [[name, *map(percent, model.fold_accuracies)] for name, model in results.models.items()]
    return Table(["Fold", *map(str, range(1, len(sizes) + 1))], rows)
