"""The figures that look inside a model: its wrong clips, spikes, voltages and filters."""

import numpy as np
from matplotlib import figure

from spiking.analysis.pictures import from_png_uri
from spiking.evaluate.records import ModelResult
from spiking.evaluate.results import Results
from spiking.report import charts
from spiking.report.page import Figure, Mosaic
from spiking.utils.formatting import counted

_MAX_STEPS_AS_DASHES = 40
_TIME = "Time since the clip began (ms)"


def mistakes_mosaic(results: Results, name: str) -> Mosaic | None:
    """The wrong clips, grouped by the true class and the answer."""
    protocol, model = results.protocol, results.models[name]
    answers, samples, start = [*protocol.classes, "no answer"], {}, 0
    for run in model.runs[: len(protocol.fold_sizes)]:
        for one in run.mistakes:
            truth, answer = protocol.truth[start + one["clip"]], run.predicted[one["clip"]]
            file = "/".join(protocol.clips[start + one["clip"]].split("/")[-2:])
            samples[f"{answers[truth]} → {answers[answer]}\n{file}"] = [one["picture"]]
        start += len(run.predicted)
    wrong = counted(int(np.sum(model.predicted != protocol.truth)), "wrong clip")
    seed = " with the first seed" * (protocol.seeds > 1)
    caption = f"{name}: {len(samples)} of its {wrong}{seed}, as true class → answer."
    return Mosaic(samples, caption, f"mistakes {name}") if samples else None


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
        panels[-1].set_xlabel(_TIME)
        canvas.supylabel("Neuron", size=9)

    caption = f"{name}: spikes on one test clip of the class {run.raster_label}."
    if any(len(spikes["neurons"]) < spikes["spikes"] for spikes in run.raster.values()):
        caption += " A busy layer shows a sample of its neurons."
    return charts.chart(draw, caption, height=0.7 + 0.9 * len(run.raster), name=f"spikes {name}")


def voltage_figure(name: str, model: ModelResult) -> Figure | None:
    run = model.runs[0]
    if not run.voltages:
        return None

    def draw(canvas: figure.Figure) -> None:
        panels = canvas.subplots(len(run.voltages), sharex=True, squeeze=False)[:, 0]
        for axes, (layer, sample) in zip(panels, run.voltages.items(), strict=True):
            times_ms = np.array(sample["times_us"]) / 1000
            for values, fired in zip(sample["voltages"], sample["spikes"], strict=True):
                axes.plot(times_ms, np.array(values, float), "o-", lw=1, ms=3, markevery=fired)
            axes.set_title(charts.shortened(layer), loc="left", size=8, pad=2)
            axes.grid(True, axis="y")
        panels[-1].set_xlabel(_TIME)
        canvas.supylabel("Voltage before the reset", size=9)

    caption = (
        f"{name}: a few neurons of each layer on one test clip of the class {run.raster_label}. "
        "A dot is a spike."
    )
    return charts.chart(
        draw, caption, height=0.7 + 0.9 * len(run.voltages), name=f"voltages {name}"
    )


def firing_figure(name: str, model: ModelResult) -> Figure | None:
    layers = [layer for layer, rate in model.firing_rates.items() if rate is not None]
    if not layers:
        return None
    shares = {"firing rate": model.firing_rates}
    caption = f"{name}: the share of neuron steps with a spike, on test clips."
    if model.dead:
        shares |= {"dead": model.dead, "saturated": model.saturated}
        caption += " Dead neurons never fired on them, and saturated ones in over 90% of the steps."
    series = {key: np.array([own.get(one) for one in layers], float) for key, own in shares.items()}
    return charts.bars(layers, series, "Share", caption, shares=True, name=f"firing {name}")


def picture_figures(name: str, model: ModelResult) -> list[Figure]:
    """The filters or maps that the model gave."""

    def figure_of(title: str, uri: str) -> Figure:
        image = from_png_uri(uri)

        def draw(canvas: figure.Figure) -> None:
            axes = canvas.add_subplot()
            axes.imshow(image, interpolation="none", aspect="auto" if is_extreme else None)
            axes.set_axis_off()

        height = float(np.clip(natural := 4.6 * image.height / image.width, 1, 4))
        is_extreme = natural != height
        caption = f"{name}: {title}. Orange is positive and blue is negative."
        return charts.chart(draw, caption, height=height, name=f"{title.split(',')[0]} {name}")

    return [figure_of(*item) for item in model.runs[0].pictures.items()]
