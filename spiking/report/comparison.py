"""The report of a comparison."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spiking.energy import HARDWARE
from spiking.errors import SpikingError
from spiking.evaluate import energy_tables, summary, tuning_tables
from spiking.evaluate.results import REPORT, Results
from spiking.report import data_figures, model_figures
from spiking.report import inside_figures as inside
from spiking.report.figure_files import write_with_figures
from spiking.report.page import Block, Facts, Folded, Page
from spiking.report.timelines import timeline_figures
from spiking.utils.files import PathLike
from spiking.utils.formatting import Table, counted, format_settings, percent

_MAX_MODELS_IN_FIGURES = 12
_MAX_UNFOLDED_FIGURES = 6


def write_report(
    results: Results | PathLike, path: PathLike | None = None, *, figures: bool = True
) -> Path:
    """Write the HTML report of a comparison, and each of its figures as a PDF and an SVG file.

    Parameters
    ----------
    results : Results, str or Path
        The results, their folder, or their results.json.
    path : str or Path, optional
        An .html file, or a folder for report.html. By default it is the results' folder.
    figures : bool
        Whether to write the figures' files. They go into `figures/` beside report.html, or into
        `NAME-figures/` beside a page of another name.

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
    return (write_with_figures if figures else Page.write)(comparison_page(results), page)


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


def _protocol_facts(results: Results) -> Facts:
    protocol = results.protocol
    kind = protocol.group_kind
    interval = "Clopper-Pearson, 95%"
    if kind != "clip":
        interval += f", widened because clips of one {kind} are not independent"
    return Facts(
        {
            "Split": f"{protocol.description} Every model has the same split.",
            "Seed": f"{protocol.seed}"
            + f". Each model was trained with {protocol.seeds} seeds." * (protocol.seeds > 1),
            "Accuracy": "The fraction of test clips that are labelled correctly; no answer counts "
            "as an error. Balanced accuracy is the mean over classes.",
            "Interval": f"{interval}. It covers the choice of test data, "
            + ("and of the seeds." if protocol.seeds > 1 else "not the training seed."),
            "Paired test": summary.paired_test_description(protocol),
            "Operations": "Products whose input and weight are both non-zero, on a sample of the "
            "test clips. Sparsity is the fraction of neuron steps without a spike.",
            "Energy": f"An estimate for the profile {protocol.hardware}. Every profile leaves out "
            "static power, the sensor and the encoding.",
            "Times": "Training is one whole fit, reading and encoding included; the first also "
            "includes start-up. Latency is the median time from one clip's events "
            "in memory to its label.",
        }
    )


def settings_facts(results: Results) -> Facts:
    return Facts(
        {name: format_settings(model.settings, ", ") for name, model in results.models.items()}
    )


def version_facts(results: Results) -> Facts:
    machines = {run.machine for model in results.models.values() for run in model.runs}
    return Facts(results.versions | ({"machine": "; ".join(sorted(machines))} if machines else {}))


def _add_models(page: Page, results: Results) -> None:
    models, protocol = results.models, results.protocol
    tables = summary.accuracy_table(models, protocol), summary.cost_table(models, protocol)
    pairs = None
    if len(models) > 2 or (len(models) == 2 and any(map(summary.is_swept, models))):
        pairs = Folded("Paired tests", [summary.pair_table(results.pairs(), protocol)])
    page.section("Results", results.verdict(), *tables, *summary.model_notes(models), pairs)
    if choices := tuning_tables.choice_table(models):
        page.section(
            "Tuning", choices, Folded("All candidates", [tuning_tables.trial_table(models)])
        )
    first = results.ranked()[:_MAX_MODELS_IN_FIGURES]
    shown = {name: models[name] for name in models if name in first}
    limit = f"The figures show {len(shown)} of the models." * (len(shown) < len(models))
    results = replace(results, models=shown)
    page.section("Detection", summary.detection_table(models), *timeline_figures(shown))
    page.section("Accuracy against cost", limit, *model_figures.cost_figures(results))
    page.section("Energy", *_energy_blocks(results))
    page.section("Accuracy against time", *model_figures.time_figures(results))
    page.section("Robustness", *model_figures.robustness_figures(results))
    confusions = _folded([model_figures.confusion_figure(results, name) for name in shown])
    page.section("Confusion", *confusions, model_figures.confusion_table(results, list(shown)))
    page.section("Wrong clips", *_folded([inside.mistakes_mosaic(results, one) for one in shown]))
    page.section("Learning", *model_figures.learning_figures(results))
    drawings = inside.raster_figure, inside.voltage_figure, inside.firing_figure
    page.section("Spikes", *_folded([draw(*item) for item in shown.items() for draw in drawings]))
    pictures = [one for item in shown.items() for one in inside.picture_figures(*item)]
    page.section("Filters and maps", *_folded(pictures))


def _energy_blocks(results: Results) -> list[Block]:
    if not (totals := energy_tables.hardware_table(results.models)):
        return []
    hardware = results.protocol.hardware
    layers = [energy_tables.layer_table(*item, hardware) for item in results.models.items()]
    profiles = Facts({name: one.description for name, one in HARDWARE.items()})
    return [totals, profiles, Folded("By layer", layers) if any(layers) else None]


def _folded(blocks: Sequence[Block]) -> list[Block]:
    present = list(filter(None, blocks))
    rest = present[_MAX_UNFOLDED_FIGURES:]
    return [*present[:_MAX_UNFOLDED_FIGURES], Folded("The other models", rest) if rest else None]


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
