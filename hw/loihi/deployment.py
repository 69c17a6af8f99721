"""Converting a model, evaluating it on test data, and writing the deployment folder."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hw.common.answers import accuracy_summary, class_indices, targets_of
from hw.common.folder import check_folder
from hw.common.held_out import train_and_test, without_training_clips
from hw.loihi import fit
from hw.loihi.chip import ChipNetwork
from hw.loihi.conversion import EPOCHS, ChipModel, convert, sample_inputs
from hw.loihi.environment import lava_python
from hw.loihi.folder import FILES, format_version, write_folder
from hw.loihi.lava import TIME_LIMIT_S, estimated_seconds, run_lava
from hw.loihi.lowering import lower
from hw.loihi.measurement import SimulationTotals, divergence, predict, simulate_clips
from hw.loihi.neurons import LIF
from hw.loihi.quantisation import clipped_weights
from spiking.data import Dataset
from spiking.encoders import evenly_chosen
from spiking.energy import HARDWARE, LOIHI_JOULES_PER, LayerWork
from spiking.evaluate.scores import NO_ANSWER
from spiking.models import Classifier
from spiking.utils.files import PathLike
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import console, track

_COMPARED_BYTES = 2**22
# By default Lava runs this many clips, or fewer if they would take longer than this.
_LAVA_CLIPS, _LAVA_SECONDS = 100, 150


@dataclass(frozen=True)
class Lava:
    """Options for verification in Lava.

    Parameters
    ----------
    clips : int, optional
        The number of clips. By default 100, or fewer if they would take over 150 s.
    python : path, optional
        The Python 3.10 used to install Lava.
    time_limit_s : float, default=900
        The time limit in seconds.
    """

    clips: int | None = None
    python: PathLike | None = None
    time_limit_s: float = TIME_LIMIT_S


@dataclass(frozen=True)
class Deployment:
    """The result of `deploy`: the quantised model, and the contents of deploy.json."""

    converted: ChipModel
    summary: dict[str, Any]


def deploy(
    model: Classifier,
    data: Dataset,
    *,
    train: Dataset | None = None,
    out: PathLike | None = None,
    lava: bool | Lava = False,
    chips: int = 1,
    adapt: bool = False,
    epochs: int = EPOCHS,
    seed: int = 0,
) -> Deployment:
    """Quantise a model for Loihi 2, evaluate it, and optionally write the deployment folder.

    Parameters
    ----------
    model : Classifier
        A fitted spiking model.
    data : Dataset
        The test data. If it has its own split, only the test part is evaluated, and the training
        part is the default for `train`. Clips that the model was trained on are left out.
    train : Dataset, optional
        Data for calibration and fine-tuning.
    out : path, optional
        The folder for network.net, run_network.py, example.npz, deploy.json and report.html.
    lava : bool or Lava, default=False
        Verify every spike in Lava's fixed-point simulator.
    chips : int, default=1
        The number of chips available. A network that needs more is refused.
    adapt : bool, default=False
        Replace unsupported layers instead of refusing them. This needs training data.
    epochs : int, default=10
        The number of fine-tuning epochs. 0 disables fine-tuning.
    seed : int, default=0
        Seeds the sampling of clips and fine-tuning.

    Returns
    -------
    Deployment

    Examples
    --------
    >>> deploy(model, test_data, out="loihi").summary["accuracy"]["quantized"]
    """
    lava_check = Lava() if lava is True else lava
    train, test = train_and_test(data, train)
    test, overlap = without_training_clips(test, model, train)
    targets_of(model, test)  # an unknown class is refused before the slow work
    if out is not None:
        check_folder(Path(out), "loihi", FILES)
    converted = convert(model, train, chips=chips, adapt=adapt, epochs=epochs, seed=seed)
    if lava_check:
        lava_python(lava_check.python)  # fail early if Python 3.10 is missing
    inputs = track(parallel_map(converted.inputs, test.recordings), "Simulating", len(test))
    counts = simulate_clips(converted.simulator, inputs, len(model.classes_))
    layers = _layer_rows(converted, test, counts, chips, seed)
    summary: dict[str, Any] = {
        "format_version": format_version(converted.network),
        **accuracy_summary(model, test, overlap, counts.answers),
        "conversion": [
            *converted.history,
            *converted.split.notes,
            *_bias_notes(converted),
            *_netx_notes(converted.network),
        ],
        "host_stages": converted.split.host_stages,
        "input_shape": list(converted.network.input_shape),
        "steps": converted.network.steps,
        "reset_interval": converted.network.reset_interval,
        "fit": _totals(layers),
        "layers": layers,
    }
    if lava_check:
        _add_lava(summary, converted, test, counts, lava_check)
    if out is not None:
        example = test.recordings[int(np.argmax(counts.answers != NO_ANSWER))]
        write_folder(Path(out), converted, summary, converted.inputs(example))
    return Deployment(converted, summary)


def _layer_rows(
    converted: ChipModel, test: Dataset, counts: SimulationTotals, chips: int, seed: int
) -> list[dict[str, Any]]:
    """Each layer's parameters, core usage, operations per clip and spike mismatch."""
    network, chip = converted.split.network, converted.network
    compared = sample_inputs(converted, test.recordings, _COMPARED_BYTES, seed)
    divergences = divergence(network, converted.simulator, np.concatenate(list(compared.values())))
    blocks, placements, rows = lower(network), fit.place(chip, chips), []
    for index, layer in enumerate(chip.layers):
        block = blocks[index].with_input_scale(chip.input_scales[index])
        operations = float(counts.operations[index] / len(test))
        updates = float(counts.windows.mean() * chip.reset_interval * layer.neurons)
        spikes = float(counts.spikes[index] / len(test))
        rows.append(
            {
                "name": layer.name,
                "shape": list(layer.shape),
                "neurons": layer.neurons,
                "weights": layer.synapses.weight.size + layer.recurrent_weights,
                "delays": list(layer.delay.steps),
                "recurrent": layer.feedback is not None,
                "neuron": type(layer.model).__name__,
                **asdict(layer.model),
                "vth": layer.model.vth,
                "clipped_weights": clipped_weights(block, layer.model.vth),
                "overflows": int(counts.overflows[index]),
                "saturations": int(counts.saturations[index]),
                "compared_clips": len(compared),
                **divergences[index]._asdict(),
                **placements[index]._asdict(),
                "synaptic_operations": operations,
                "neuron_updates": updates,
                "spikes": spikes,
                "joules": HARDWARE["loihi"].joules(
                    [LayerWork(operations, 0, updates, spikes=spikes)]
                ),
            }
        )
    return rows


def _totals(layers: list[dict[str, Any]]) -> dict[str, Any]:
    summed = "cores", "neurons", "synaptic_operations", "neuron_updates", "spikes", "joules"
    totals = {name: sum(layer[name] for layer in layers) for name in summed}
    return totals | {"chips": fit.chips_for(totals["cores"]), "joules_per": LOIHI_JOULES_PER}


def _bias_notes(converted: ChipModel) -> list[str]:
    return [
        f"The bias of {block.name} feeds a decaying current, and the chip's feeds the voltage. It "
        "was multiplied by the current's mean gain, which is not exact."
        for block in lower(converted.split.network)
        if block.neurons.mean("current_decay") and np.any(block.synapses.bias)
    ]


def _netx_notes(network: ChipNetwork) -> list[str]:
    if network.resets_itself:
        return []
    others = ", ".join(layer.name for layer in network.layers if not isinstance(layer.model, LIF))
    lack = f"hold the neurons of {others}" if others else "clear recurrent spikes between windows"
    return [
        f"netx cannot {lack}. Load network.net with run_network.py, which does that with Lava's "
        "own processes, and runs this network only in Lava's simulator."
    ]


def _add_lava(
    summary: dict[str, Any],
    converted: ChipModel,
    test: Dataset,
    counts: SimulationTotals,
    lava: Lava,
) -> None:
    clip_seconds = estimated_seconds(converted.network) * max(counts.windows.mean(), 1)
    clip_count = lava.clips or max(min(_LAVA_CLIPS, int(_LAVA_SECONDS / clip_seconds)), 1)
    indices = evenly_chosen(len(test), min(clip_count, len(test)))
    windows = np.concatenate([converted.inputs(test.recordings[index]) for index in indices])
    with console.status(f"Running {len(indices):,} clips in Lava"):
        run = run_lava(
            converted.network, windows, python=lava.python, time_limit_s=lava.time_limit_s
        )
    ours = converted.simulator.run(windows)
    for row, activity, lava_spikes in zip(summary["layers"], ours, run.spikes, strict=True):
        row["lava_spikes"] = int(np.count_nonzero(lava_spikes))
        row["lava_mismatches"] = int(np.count_nonzero(lava_spikes != activity.spikes))
    ends = counts.windows[indices].cumsum()[:-1]
    clips = zip(np.split(windows, ends), np.split(run.spikes[-1], ends), strict=True)
    answers = [predict(*clip, len(summary["classes"])) for clip in clips]
    targets = class_indices(converted.model, test.labels[indices])
    summary["accuracy"]["lava"] = float(np.mean(answers == targets))
    summary["lava_spike_mismatches"] = sum(row["lava_mismatches"] for row in summary["layers"])
    summary["lava"] = {
        "clips": len(indices),
        "spikes": sum(row["lava_spikes"] for row in summary["layers"]),
        "quantized_accuracy": float(np.mean(counts.answers[indices] == targets)),
        "seconds": run.seconds,
    }
