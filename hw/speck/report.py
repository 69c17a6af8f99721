"""A deployment's summary, as tables for the terminal and as a page."""

from typing import Any

from hw.common.held_out import accuracy_table, data_warnings
from hw.speck.fit import KERNEL_MEMORY, NEURON_MEMORY
from spiking.report import Facts, Page
from spiking.utils.formatting import Table

Summary = dict[str, Any]

NO_CHIP = (
    "Nothing here ran on a chip or in SynSense's simulator. The network ran in steps, as it does "
    "in sinabs. Speck takes one event at a time, so its spikes will differ."
)


def fit_table(summary: Summary) -> Table:
    rows = [
        [
            layer["name"],
            "×".join(map(str, layer["shape"])),
            layer["core"],
            f"{layer['kernel_memory']:,} of {KERNEL_MEMORY[layer['core']]:,}",
            f"{layer['neuron_memory']:,} of {NEURON_MEMORY[layer['core']]:,}",
            layer["threshold"],
        ]
        for layer in summary["layers"]
    ]
    header = ["Layer", "Neurons", "Core", "Weight memory", "Neuron memory", "Threshold"]
    caption = f"It fits Speck's published limits, on {len(rows)} of {len(KERNEL_MEMORY)} cores."
    return Table(header, rows, caption)


def page(summary: Summary) -> Page:
    data, stages = summary["data"], summary["host_stages"]
    report = Page(f"{summary['model']} for Speck", data["name"], [*data_warnings(data), NO_CHIP])
    report.section("Accuracy", accuracy_table(summary))
    report.section("Fit", fit_table(summary))
    return report.section("Left to the host", Facts({str(at): s for at, s in enumerate(stages, 1)}))
