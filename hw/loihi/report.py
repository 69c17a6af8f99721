"""A deployment's summary, as tables for the terminal and as a page."""

from typing import Any

from hw.common.held_out import accuracy_table, data_warnings
from hw.loihi import fit
from spiking.energy import HARDWARE
from spiking.report import Facts, Page, charts
from spiking.utils.formatting import MISSING, Table, counted, percent, quantity

Summary = dict[str, Any]

_NOTABLE_LOSS = 0.02
_NO_CHIP = (
    "Nothing here ran on a chip. The quantised figures are in the arithmetic of Lava's fixed-point "
    "simulator, and cores and energy are estimates."
)


def warnings(summary: Summary) -> list[str]:
    """The warnings that head the report."""
    accuracy, layers = summary["accuracy"], summary["layers"]
    messages = list(data_warnings(summary["data"]))
    if summary.get("lava_spike_mismatches"):
        first = next(layer["name"] for layer in layers if layer["lava_mismatches"])
        messages.append(f"Lava's spikes differ, starting at layer {first}. Do not use this export.")
    loss = accuracy["float"] - accuracy["quantized"]
    if loss > max(_NOTABLE_LOSS, 1.5 / summary["data"]["clips"]):
        worst = max(layers, key=lambda layer: layer["differing_alone"])["name"]
        messages.append(
            f"The chip's network is {100 * loss:.1f} points less accurate, and the layer "
            f"{worst!r} changes most. Fine-tuning on --train data, for more --epochs, may help."
        )
    if overflowing := [layer["name"] for layer in layers if layer["overflows"]]:
        messages.append(
            f"This data overflows the layer {overflowing[0]!r}, where the chip may differ from "
            "Lava. Calibrate on similar data with --train."
        )
    return messages


def lava_verdict(summary: Summary) -> str:
    if "lava" not in summary:
        return "Lava was not run. Add --lava to check every spike against it."
    return (
        f"Lava fired {counted(summary['lava']['spikes'], 'spike')} in all layers. "
        f"Mismatches with the quantised network: {summary['lava_spike_mismatches']:,}."
    )


def fit_verdict(summary: Summary) -> str:
    totals = summary["fit"]
    return (
        f"Estimated fit: {counted(totals['cores'], 'core')} on {counted(totals['chips'], 'chip')}. "
        f"A clip takes {quantity(totals['synaptic_operations'])} synaptic operations, and about "
        f"{quantity(totals['joules'], 'J')} at Loihi 1's costs. That is the profile of `compare "
        "--hardware loihi`. Its default prices plain 45 nm logic, and counts no idle steps."
    )


def page(summary: Summary) -> Page:
    data, layers = summary["data"], summary["layers"]
    clips = counted(data["clips"], "simulated clip" if data["simulated"] else "clip")
    subtitle = f"{summary['model']}, measured on {clips} of {data['name']}"
    differing = {
        "with the layers before it": [layer["differing"] for layer in layers],
        "alone": [layer["differing_alone"] for layer in layers],
    }
    names = [layer["name"] for layer in layers]
    caption = "Spikes that differ between the float and the quantised network."
    return (
        Page("Deployment to Loihi 2", subtitle, [*warnings(summary), _NO_CHIP])
        .section("Accuracy", accuracy_table(summary), lava_verdict(summary))
        .section(
            "Layer by layer",
            _divergence_table(layers),
            charts.bars(
                names,
                differing,
                "Spikes that differ",
                caption,
                shares=True,
                name="differing spikes",
            ),
        )
        .section("Quantisation", *summary["conversion"], _integer_table(layers))
        .section("Fit", fit_verdict(summary), _fit_table(summary), _work_table(summary))
        .section("Host and chip", Facts(_interface(summary)))
    )


def _divergence_table(layers: list[Summary]) -> Table:
    header = ["Layer", "Float rate", "Quantised rate", "Differ", "Differ alone", "Differ in Lava"]
    fractions = "float_rate", "quantized_rate", "differing", "differing_alone"
    rows = [
        [
            layer["name"],
            *(f"{layer[share]:.2%}" for share in fractions),
            f"{layer['lava_mismatches']:,} of {layer['lava_spikes']:,}"
            if "lava_spikes" in layer
            else MISSING,
        ]
        for layer in layers
    ]
    caption = (
        f"On {counted(layers[0]['compared_clips'], 'clip')}. A rate is spikes per neuron and step. "
        "A spike differs if the other network lacks it at that step, and a graded one by its "
        "difference in size. Alone, a layer gets the float network's input, so that column shows "
        "where differences start."
    )
    return Table(header, rows, caption)


def _integer_table(layers: list[Summary]) -> Table:
    constants = "du", "dv", "dtheta", "jump", "cos", "sin", "shift", "vth"
    columns = {key: key for key in constants if any(key in layer for layer in layers)} | {
        "Weights": "weights",
        "Clipped": "clipped_weights",
        "Overflows": "overflows",
        "Saturations": "saturations",
    }
    rows = [
        [
            layer["name"],
            layer["neuron"] + ", recurrent" * layer["recurrent"],
            *(f"{layer[key]:,}" if key in layer else MISSING for key in columns.values()),
        ]
        for layer in layers
    ]
    caption = (
        "The constants are those of Lava's processes. Weights were multiplied by vth over the "
        "float threshold, and rounded to even numbers within ±254. Overflows and saturations "
        "count neuron steps in all clips."
    )
    return Table(["Layer", "Neurons", *columns], rows, caption)


def _fit_table(summary: Summary) -> Table:
    limits = {
        "neurons_per_core": fit.NEURONS_PER_CORE,
        "words_per_core": fit.WORDS_PER_CORE,
        "axons_per_core": fit.AXONS_PER_CORE,
    }
    rows = [
        [
            layer["name"],
            "×".join(map(str, layer["shape"])),
            f"{layer['cores']:,}",
            f"{layer['cores'] / fit.CORES_PER_CHIP:.2f}",
            *(percent(layer[key] and layer[key] / limit) for key, limit in limits.items()),
        ]
        for layer in summary["layers"]
    ]
    caption = (
        f"A chip has {fit.CORES_PER_CHIP} cores. The percentages are for a layer's fullest core, "
        f"which holds {fit.NEURONS_PER_CORE:,} neurons, {fit.WORDS_PER_CORE:,} words of synapse "
        f"memory and {fit.AXONS_PER_CORE:,} input axons."
    )
    return Table(["Layer", "Shape", "Cores", "Chips", "Neurons", "Memory", "Axons"], rows, caption)


def _work_table(summary: Summary) -> Table:
    counts = "synaptic_operations", "neuron_updates", "spikes"
    rows = [
        [row["name"], *(quantity(row[key]) for key in counts), quantity(row["joules"], "J")]
        for row in (*summary["layers"], summary["fit"] | {"name": "All"})
    ]
    caption = f"Means for a clip, without static power or the host. {HARDWARE['loihi'].description}"
    header = ["Layer", "Synaptic operations", "Neuron updates", "Spikes", "Energy"]
    return Table(header, rows, caption)


def _interface(summary: Summary) -> dict[str, str]:
    shape = "×".join(map(str, summary["input_shape"]))
    delayed = [layer for layer in summary["layers"][1:] if layer["delays"] != [0]]
    delays = [f"{', '.join(map(str, one['delays']))} steps in {one['name']}" for one in delayed]
    return {
        "On the host": "; ".join(summary["host_stages"]),
        "On the chip": ", ".join(layer["name"] for layer in summary["layers"]),
        "Synaptic delays": "; ".join(delays) or "none",
        "Input": f"windows of {summary['steps']} steps of {shape} integers",
        "Reset": f"every {summary['reset_interval']} steps",
        "To run it": "python run_network.py, beside network.net",
    }
