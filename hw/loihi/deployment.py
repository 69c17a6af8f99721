"""The whole job: convert a model, measure it on test data, and write the hand-over."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hw.loihi import fit
from hw.loihi.conversion import EPOCHS, ChipModel, class_indices, convert, sample_inputs, targets_of
from hw.loihi.environment import lava_python
from hw.loihi.folder import FORMAT_VERSION, check_folder, write_folder
from hw.loihi.lava import TIME_LIMIT_S, estimated_seconds, run_lava
from hw.loihi.lowering import lower
from hw.loihi.measurement import NO_ANSWER, Tally, answer, divergence, tally
from hw.loihi.quantisation import clipped_weights
from spiking.data import Dataset
from spiking.data.splits import make_folds
from spiking.encoders import evenly_chosen
from spiking.models import Classifier
from spiking.utils.files import PathLike
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import console, track

_COMPARED_BYTES = 2**22
# Unless told otherwise, Lava gets this many clips, or as many as take about this long.
_LAVA_CLIPS, _LAVA_SECONDS = 100, 150


@dataclass(frozen=True)
class Lava:
    """How to check in Lava: on how many clips, with which Python 3.10, and how long at most."""

    clips: int | None = None
    python: PathLike | None = None
    time_limit_s: float = TIME_LIMIT_S


@dataclass(frozen=True)
class Deployment:
    """`summary` is what deploy.json holds."""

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
    """Convert `model` as `convert` does, measure it on `data`, and write the files to `out`.

    If `data` has a split of its own, its test part is measured and its training part is `train`.
    """
    checking = Lava() if lava is True else lava
    train, test = _divided(data, train)
    targets = targets_of(model, test)
    if out is not None:
        check_folder(Path(out))
    converted = convert(model, train, chips=chips, adapt=adapt, epochs=epochs, seed=seed)
    if checking:
        lava_python(checking.python)  # so that a missing Python shows before the long part
    inputs = track(parallel_map(converted.inputs, test.recordings), "Simulating", len(test))
    counts = tally(converted.simulator, inputs, len(model.classes_))
    floating = class_indices(model, model.predict(test.recordings))
    layers = _layers(converted, test, counts, chips, seed)
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": type(model).__name__,
        "classes": model.classes_.tolist(),
        "data": {
            "name": test.name,
            "clips": len(test),
            "simulated": test.simulated,
            "held_out": train is not None,
        },
        "accuracy": {
            "float": float(np.mean(floating == targets)),
            "quantized": float(np.mean(counts.answers == targets)),
        },
        "changed_answers": int(np.sum(floating != counts.answers)),
        "unanswered": int(np.sum(counts.answers == NO_ANSWER)),
        "conversion": converted.history + converted.split.notes + _bias_notes(converted),
        "host_stages": converted.split.host_stages,
        "input_shape": list(converted.network.input_shape),
        "steps": converted.network.steps,
        "reset_interval": converted.network.reset_interval,
        "fit": _totals(layers),
        "layers": layers,
    }
    if checking:
        _add_lava(summary, converted, test, counts, checking)
    if out is not None:
        example = test.recordings[int(np.argmax(counts.answers != NO_ANSWER))]
        write_folder(Path(out), converted, summary, converted.inputs(example))
    return Deployment(converted, summary)


def _divided(data: Dataset, train: Dataset | None) -> tuple[Dataset | None, Dataset]:
    """The training data, if any, and the test data. `make_folds` refuses a leak between them."""
    if train is not None:
        split = make_folds(train, test=data)
    elif data.splits is not None and {"train"} < set(data.splits):
        split = make_folds(data)
    else:
        return None, data
    training, test, _ = map(split.data.subset, split.folds[0])
    test.name, test.simulated = data.name, data.simulated
    return training, test


def _layers(
    converted: ChipModel, test: Dataset, counts: Tally, chips: int, seed: int
) -> list[dict[str, Any]]:
    """Each layer's integers, its place on the chip, its work per clip and its divergence."""
    network, chip = converted.split.network, converted.network
    compared = sample_inputs(converted, test.recordings, _COMPARED_BYTES, seed)
    parted = divergence(network, converted.simulator, np.concatenate(list(compared.values())))
    blocks, placements, rows = lower(network), fit.place(chip, chips), []
    for index, layer in enumerate(chip.layers):
        work = {
            "synaptic_operations": float(counts.operations[index] / len(test)),
            "neuron_updates": float(counts.windows.mean() * chip.reset_interval * layer.neurons),
            "spikes": float(counts.spikes[index] / len(test)),
        }
        rows.append(
            {
                "name": layer.name,
                "shape": list(layer.shape),
                "neurons": layer.neurons,
                "weights": layer.synapses.weight.size,
                "du": layer.du,
                "dv": layer.dv,
                "vth": layer.vth,
                "clipped_weights": clipped_weights(blocks[index], layer.vth),
                "overflows": int(counts.overflows[index]),
                "saturations": int(counts.saturations[index]),
                "compared_clips": len(compared),
                **parted[index]._asdict(),
                **placements[index]._asdict(),
                **work,
                "joules": fit.joules(*work.values()),
            }
        )
    return rows


def _totals(layers: list[dict[str, Any]]) -> dict[str, Any]:
    added = "cores", "neurons", "synaptic_operations", "neuron_updates", "spikes", "joules"
    totals = {name: sum(layer[name] for layer in layers) for name in added}
    return totals | {"chips": fit.chips_for(totals["cores"]), "joules_per": fit.JOULES_PER}


def _bias_notes(converted: ChipModel) -> list[str]:
    return [
        f"The bias of {block.name} feeds a decaying current, and the chip's feeds the voltage. It "
        "was multiplied by the current's mean gain, which is not exact."
        for block in lower(converted.split.network)
        if block.current_decay and block.synapses.bias is not None and block.synapses.bias.any()
    ]


def _add_lava(
    summary: dict[str, Any], converted: ChipModel, test: Dataset, counts: Tally, lava: Lava
) -> None:
    clip_seconds = estimated_seconds(converted.network) * max(counts.windows.mean(), 1)
    wanted = lava.clips or max(min(_LAVA_CLIPS, int(_LAVA_SECONDS / clip_seconds)), 1)
    chosen = evenly_chosen(len(test), min(wanted, len(test)))
    windows = np.concatenate([converted.inputs(test.recordings[index]) for index in chosen])
    with console.status(f"Running {len(chosen):,} clips in Lava"):
        run = run_lava(
            converted.network, windows, python=lava.python, time_limit_s=lava.time_limit_s
        )
    ours = converted.simulator.run(windows)
    for row, activity, theirs in zip(summary["layers"], ours, run.spikes, strict=True):
        row["lava_spikes"] = int(np.count_nonzero(theirs))
        row["lava_mismatches"] = int(np.count_nonzero(theirs != activity.spikes))
    outputs = np.split(run.spikes[-1], counts.windows[chosen].cumsum()[:-1])
    answers = [answer(spikes, len(summary["classes"])) for spikes in outputs]
    targets = class_indices(converted.model, test.labels[chosen])
    summary["accuracy"]["lava"] = float(np.mean(answers == targets))
    summary["lava_spike_mismatches"] = sum(row["lava_mismatches"] for row in summary["layers"])
    summary["lava"] = {
        "clips": len(chosen),
        "spikes": sum(row["lava_spikes"] for row in summary["layers"]),
        "quantized_accuracy": float(np.mean(counts.answers[chosen] == targets)),
        "seconds": run.seconds,
    }
