"""Converting a fitted model to a quantised network. Test data is never used here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hw.common.answers import class_indices, targets_of
from hw.common.calibration import calibrate
from hw.loihi.chip import ChipNetwork
from hw.loihi.fit import place
from hw.loihi.lowering import adapted
from hw.loihi.measurement import simulate_clips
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
    """A model quantised for Loihi 2, as `convert` returns it.

    Attributes
    ----------
    model : Classifier
        The float model.
    split : Split
        The division of work between the host and the chip.
    network : ChipNetwork
        The integer network.
    history : list of str
        The conversion steps, for the report.
    """

    model: Classifier
    split: Split
    network: ChipNetwork
    history: list[str]

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.network)

    def inputs(self, clip: Clip) -> np.ndarray:
        """The integer `(window, time, *input_shape)` input to the network, before any delays."""
        return self.network.checked(self.split.inputs(clip))

    def predict(self, clips: Iterable[Clip]) -> np.ndarray:
        """Predict one label per clip, in the chip's arithmetic.

        The class with the most output spikes wins. With no spike, the label is `model.no_label_`.
        """
        labels = np.append(self.model.classes_, self.model.no_label_)
        if not (clips := list(clips)):
            return labels[:0]
        windows = parallel_map(self.inputs, clips)
        return labels[simulate_clips(self.simulator, windows, len(labels) - 1).answers]


def convert(
    model: Classifier,
    train: Dataset | None = None,
    *,
    chips: int = 1,
    adapt: bool = False,
    epochs: int = EPOCHS,
    seed: int = 0,
) -> ChipModel:
    """Quantise a fitted model for Loihi 2.

    Parameters
    ----------
    model : Classifier
        A fitted spiking model.
    train : Dataset, optional
        Data for calibration, and for fine-tuning if quantisation loses accuracy. By default the
        input ranges stored in the model are used.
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
    ChipModel

    Examples
    --------
    >>> labels = convert(model).predict(clips)
    """
    split = split_model(model)
    network, changes = adapted(split.network) if adapt else (split.network, [])
    if changes and (train is None or not epochs):
        raise SpikingError(
            f"After --adapt, the layer {'; '.join(changes)}. That needs fine-tuning: give the "
            "training data with --train, and at least one epoch."
        )
    history = [f"Adapted to the chip: the layer {'; '.join(changes)}."] if changes else []
    chip = quantise(network, split.calibration)
    split = replace(split, network=network).with_input_delay(chip.layers[0].delay)
    converted = ChipModel(model, split, chip, history)
    place(converted.network, chips)
    if converted.network.layers[-1].neurons % len(model.classes_):
        raise SpikingError("The last layer needs the same number of neurons for each class.")
    if train is not None:
        return _calibrate_and_tune(converted, train, epochs, seed, was_adapted=bool(changes))
    note = (
        "Calibrated by the ranges that the model kept from its training data."
        if split.calibration
        else "Scaled by the weights alone, as there was no training data to calibrate on."
    )
    return replace(converted, history=[note])


def sample_inputs(
    converted: ChipModel, clips: Sequence[Clip], max_bytes: int, seed: int
) -> dict[int, np.ndarray]:
    """The input windows of random clips, keyed by index, up to about `max_bytes` in total."""
    order = np.random.default_rng(seed).permutation(len(clips)).tolist()
    sampled, inputs = {}, parallel_map(converted.inputs, (clips[index] for index in order))
    for index, windows in zip(order, inputs, strict=True):
        sampled[index] = windows
        if (max_bytes := max_bytes - windows.nbytes) <= 0:
            break
    return sampled


def _calibrate_and_tune(
    start: ChipModel, train: Dataset, epochs: int, seed: int, was_adapted: bool
) -> ChipModel:
    model, network, classes = start.model, start.split.network, len(start.model.classes_)
    all_targets = targets_of(model, train)
    inputs = sample_inputs(start, train.recordings, _TRAINING_BYTES, seed)
    targets = all_targets[list(inputs)]
    windows = [window for clip in inputs.values() for window in clip]
    if not any(window.any() for window in windows):
        raise SpikingError(f"The training clips of {train.name} give the network no input.")

    def accuracy(candidate: ChipModel) -> float:
        answers = simulate_clips(candidate.simulator, inputs.values(), classes).answers
        return float(np.mean(answers == targets))

    chip = quantise(network, calibrate(network, windows[:_CALIBRATION_WINDOWS]))
    calibrated = replace(start, network=chip)
    labels = model.predict(train.recordings[index] for index in inputs)
    float_accuracy = float(np.mean(class_indices(model, labels) == targets))
    before = accuracy(calibrated)
    history = [
        *start.history,
        f"Calibrated on training data. On {counted(len(inputs), 'training clip')} it then scored "
        f"{percent(before)}, and the float model {percent(float_accuracy)}.",
    ]
    if not epochs or not (
        was_adapted or float_accuracy - before > max(TOLERATED_LOSS, 1.5 / len(inputs))
    ):
        return replace(calibrated, history=history)
    window_targets = targets.repeat([len(clip) for clip in inputs.values()])
    trained = fine_tune(start.split, chip, windows, window_targets, classes, epochs, seed)
    tuned = replace(start, network=trained)
    after = accuracy(tuned)
    outcome = f"Fine-tuning for {counted(epochs, 'epoch')} gave {percent(after)}"
    if after <= before:
        return replace(calibrated, history=[*history, f"{outcome}, so it was discarded."])
    return replace(tuned, history=[*history, f"{outcome}. It also changes the spikes."])
