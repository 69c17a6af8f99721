"""One training of a torch model: its samples, its starting weights, and the loop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch

from spiking import nn
from spiking.encoders.counts import Windows
from spiking.models import calibrating
from spiking.models.fine_tuning import start_from
from spiking.models.labelled import LabelledClips
from spiking.models.readouts import as_sequence
from spiking.models.validation import validation_totals
from spiking.nn.compression import compressed_weights
from spiking.nn.normalise import peak_drives
from spiking.nn.revive import revive
from spiking.nn.transfer import freeze
from spiking.planning import Choice
from spiking.ranks import current_ranks
from spiking.training import train
from spiking.training.sampling import Withheld
from spiking.training.stopping import best_epoch
from spiking.utils.epochs import History, Row
from spiking.utils.hashing import digest

_MIN_EPOCHS_TO_WITHHOLD = 4


def train_network(model: Any, training: LabelledClips, validation: LabelledClips | None) -> History:
    """Build and train the `network_` of a `TorchClassifier`."""
    samples, rows = _samples(model.cached_windows(training.clips))
    withheld = None
    if model.can_calibrate and model.setting("epochs") >= _MIN_EPOCHS_TO_WITHHOLD:
        samples, rows, withheld = _with_some_withheld(model, training, samples, rows)
    teacher = getattr(model, "teacher_", None)
    targets = (teacher.clip_targets(training.targets) if teacher else training.targets)[rows]
    typical = np.stack(samples[:: math.ceil(len(samples) / model.batch)])
    recipe = model.make_recipe()
    if model.checkpoint is not None:
        settings = f"{type(model)} {model.stored_parameters()} {model.plan_} {model.cache_key()}"
        name = digest(settings, crc32(typical.tobytes()), targets)
        recipe = replace(recipe, checkpoint=Path(model.checkpoint, f"{name}.checkpoint"))
    validate = None
    if validation is not None and len(validation.clips):
        encoded = model.cached_windows(validation.clips)
        validate = partial(_validation_scores, model, encoded, validation.targets)

    device = model.torch_device
    with torch.random.fork_rng(range(torch.cuda.device_count() * (device.type == "cuda"))):
        torch.manual_seed(model.seed)
        network = model.network_ = model.build_network().to(device)
        if model.pretrained is not None:
            start_from(model.pretrained_, model)
            freeze(network, model.freeze)
        batch = model.as_batch(typical)
        if model.setting("rescale"):
            revive(network.train(), model.network_input(batch))
        with (
            model.training_context(batch),
            compressed_weights(network, model.pruning, model.weight_bits),
        ):
            objective = teacher.guiding(model.objective()) if teacher else model.objective()
            data = samples, targets, len(model.classes_)
            history = train(
                network, objective, *data, recipe, validate, training.callbacks, withheld
            )
    is_spiking = isinstance(network, nn.Layer)
    model.peak_drives_ = peak_drives(network, as_sequence(batch)) if is_spiking else {}
    if model.can_calibrate:
        learned = samples, training.targets[rows], withheld.values if withheld else {}
        model.calibration_ = calibrating.calibration_of(model, training, *learned)
    if recipe.patience:
        reason = f"Of {len(history)} epochs, it did best on the validation clips."
        model.plan_["best_epoch"] = Choice(best_epoch(history), reason)
    if len(history) < recipe.epochs:
        model.plan_["last_epoch"] = Choice(len(history), "The training was stopped early.")
    return history


def _samples(encoded: Sequence[Windows]) -> tuple[list[np.ndarray], list[int]]:
    """The windows to train on, and the index of each one's clip."""
    samples, rows = [], []
    for row, windows in enumerate(encoded):
        # A clip's last, short window is mostly padding, and would only teach noise.
        kept = [at for at, part in enumerate(windows.coverage) if 0.5 <= part <= 1] or [0]
        samples += [windows.samples[at] for at in kept]
        rows += [row] * len(kept)
    return samples, rows


def _with_some_withheld(
    model: Any, training: LabelledClips, samples: list[np.ndarray], rows: list[int]
) -> tuple[list[np.ndarray], list[int], Withheld | None]:
    """The samples and their clips' indices, with those that calibrate the detector last."""
    is_held = np.isin(rows, calibrating.clips_to_withhold(training))
    if not (count := int(is_held.sum())):
        return samples, rows, None
    order = np.argsort(is_held, kind="stable")
    samples, rows = [samples[at] for at in order], [rows[at] for at in order]
    targets = training.targets[rows]
    parts = samples[:-count], targets[:-count], samples[-count:], targets[-count:]
    return samples, rows, Withheld(count, partial(calibrating.held_out_values, model, *parts))


def _validation_scores(model: Any, encoded: list[Windows], targets: np.ndarray) -> Row:
    ranks = current_ranks()
    part, totals = ranks.share(len(encoded)), (0.0, 0.0)
    if encoded[part]:
        totals = validation_totals(model.evidence_from(encoded[part]), targets[part])
    hits, loss = ranks.total(totals)
    return {"validation_accuracy": hits / len(encoded), "validation_loss": loss / len(encoded)}
