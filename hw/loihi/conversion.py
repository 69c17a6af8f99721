"""From a fitted model to its network on the chip. Only training data is seen here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hw.loihi.calibration import calibrate
from hw.loihi.chip import ChipNetwork
from hw.loihi.fit import place
from hw.loihi.lowering import adapted
from hw.loihi.measurement import NO_ANSWER, tally
from hw.loihi.quantisation import quantise
from hw.loihi.simulator import Simulator
from hw.loihi.split import Split, split_model
from hw.loihi.tuning import fine_tune
from spiking.data import Dataset
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models import Classifier
from spiking.utils.formatting import counted, percent
from spiking.utils.parallel import parallel_map

EPOCHS = 10
# Fine-tuning starts when calibration alone loses more than this, and more than one clip.
TOLERATED_LOSS = 0.005

_TRAINING_BYTES = 2**29
_CALIBRATION_WINDOWS = 256


@dataclass(frozen=True)
class ChipModel:
    """`model` as the chip runs it. `history` says how `network` was made from it."""

    model: Classifier
    split: Split
    network: ChipNetwork
    history: list[str]

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.network)

    def inputs(self, clip: Clip) -> np.ndarray:
        """What the host sends to the chip: `(window, time, ...)` integers."""
        return self.network.checked(self.split.inputs(clip))

    def predict(self, clips: Iterable[Clip]) -> np.ndarray:
        """As the model's `predict`, but in the chip's arithmetic and by the chip's rule."""
        labels = np.append(self.model.classes_, self.model.no_label_)
        if not (listed := list(clips)):
            return labels[:0]
        windows = parallel_map(self.inputs, listed)
        return labels[tally(self.simulator, windows, len(labels) - 1).answers]


def convert(
    model: Classifier,
    train: Dataset | None = None,
    *,
    chips: int = 1,
    adapt: bool = False,
    epochs: int = EPOCHS,
    seed: int = 0,
) -> ChipModel:
    """Quantise `model`, calibrated on `train` if given and else by what it kept of its training.

    With `train`, it is fine-tuned for `epochs` if that is needed and helps. `adapt` replaces what
    the chip lacks, instead of refusing it.
    """
    split = split_model(model)
    network, changes = adapted(split.network) if adapt else (split.network, [])
    if changes and (train is None or not epochs):
        raise SpikingError(
            f"After --adapt, the layer {'; '.join(changes)}. That needs fine-tuning: give the "
            "training data with --train, and at least one epoch."
        )
    history = [f"Adapted to the chip: the layer {'; '.join(changes)}."] if changes else []
    split = replace(split, network=network)
    converted = ChipModel(model, split, quantise(network, split.calibration), history)
    place(converted.network, chips)
    if converted.network.layers[-1].neurons % len(model.classes_):
        raise SpikingError("The last layer needs the same number of neurons for each class.")
    if train is not None:
        return _trained(converted, train, epochs, seed, is_changed=bool(changes))
    how = (
        "Calibrated by the ranges that the model kept from its training data."
        if split.calibration
        else "Scaled by the weights alone, as there was no training data to calibrate on."
    )
    return replace(converted, history=[how])


def class_indices(model: Classifier, labels: Iterable[object]) -> np.ndarray:
    """`NO_ANSWER` for what is not one of the model's classes."""
    indices = {str(name): index for index, name in enumerate(model.classes_)}
    return np.array([indices.get(str(label), NO_ANSWER) for label in labels])


def targets_of(model: Classifier, data: Dataset) -> np.ndarray:
    targets = class_indices(model, data.labels)
    if len(strange := data.labels[targets == NO_ANSWER]):
        raise SpikingError(
            f"{data.name} has the class {str(strange[0])!r}, which the model was not trained on. "
            f"Its classes are: {', '.join(map(str, model.classes_))}."
        )
    return targets


def sample_inputs(
    converted: ChipModel, clips: Sequence[Clip], most_bytes: int, seed: int
) -> dict[int, np.ndarray]:
    """The windows of clips drawn at random, by index, until they pass `most_bytes`."""
    order = np.random.default_rng(seed).permutation(len(clips)).tolist()
    found, inputs = {}, parallel_map(converted.inputs, (clips[index] for index in order))
    for index, windows in zip(order, inputs, strict=True):
        found[index] = windows
        if (most_bytes := most_bytes - windows.nbytes) <= 0:
            break
    return found


def _trained(
    start: ChipModel, train: Dataset, epochs: int, seed: int, is_changed: bool
) -> ChipModel:
    model, network, classes = start.model, start.split.network, len(start.model.classes_)
    all_targets = targets_of(model, train)
    inputs = sample_inputs(start, train.recordings, _TRAINING_BYTES, seed)
    targets = all_targets[list(inputs)]
    windows = [window for clip in inputs.values() for window in clip]
    if not any(window.any() for window in windows):
        raise SpikingError(f"The training clips of {train.name} give the network no input.")

    def accuracy(candidate: ChipModel) -> float:
        answers = tally(candidate.simulator, inputs.values(), classes).answers
        return float(np.mean(answers == targets))

    chip = quantise(network, calibrate(network, windows[:_CALIBRATION_WINDOWS]))
    calibrated = replace(start, network=chip)
    labels = model.predict(train.recordings[index] for index in inputs)
    wanted, before = float(np.mean(class_indices(model, labels) == targets)), accuracy(calibrated)
    history = [
        *start.history,
        f"Calibrated on training data. On {counted(len(inputs), 'training clip')} it then scored "
        f"{percent(before)}, and the float model {percent(wanted)}.",
    ]
    if not epochs or not (is_changed or wanted - before > max(TOLERATED_LOSS, 1.5 / len(inputs))):
        return replace(calibrated, history=history)
    owners = targets.repeat([len(clip) for clip in inputs.values()])
    trained = fine_tune(start.split, chip, windows, owners, classes, epochs, seed)
    tuned = replace(start, network=trained)
    after = accuracy(tuned)
    outcome = f"Fine-tuning for {counted(epochs, 'epoch')} made that {percent(after)}"
    if after <= before:
        return replace(calibrated, history=[*history, f"{outcome}: no better, so undone."])
    return replace(tuned, history=[*history, f"{outcome}. Spikes differ by what it changed, too."])
