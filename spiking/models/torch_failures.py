"""Why a torch model failed to learn its training clips, and whether to try again."""

import math
from typing import Any

import numpy as np

from spiking.models.inspection import silent_layer
from spiking.models.labelled import LabelledClips
from spiking.planning.recovery import plan_second_try
from spiking.utils.formatting import counted

# Fewer updates than this are cause enough for a failure, and a second try would fail too.
_FEW_UPDATES = 50
_UNTRAINED_CAUSE = (
    "With epochs=0 it was not trained here. Check that `classes` are in the order of its outputs, "
    "and that `inputs(clip)` is the input that it was trained for."
)


def plan_recovery(model: Any, training: LabelledClips) -> bool:
    """Change the model's plan, if a second try may succeed."""
    was_stopped_by_callback = "last_epoch" in model.plan_ and not model.patience
    if model.epochs == 0 or was_stopped_by_callback:
        return False
    silent = _silent_layer(model, training)
    if not silent and _updates(model, training) < _FEW_UPDATES:
        return False
    rate = model.make_recipe().learning_rate if _has_usual_rate(model) else None
    plan_second_try(model.plan_, silent, rate)
    return True


def has_too_few_updates(model: Any, training: LabelledClips) -> bool:
    return _has_usual_rate(model) and _updates(model, training) < _FEW_UPDATES


def likely_cause(model: Any, training: LabelledClips, cause: str) -> str:
    """`cause` is the one that would be given for any model."""
    if model.epochs == 0:
        return _UNTRAINED_CAUSE
    if model.is_cut_short(training):
        updates = counted(_updates(model, training), "update")
        given = f"epochs={_epochs_done(model)} gives only {updates}"
        cause = f"The likely cause is that {given}. Raise epochs, or lower batch_size."
    silent = _silent_layer(model, training)
    return f"Its layer {silent} does not fire. {cause}" if silent else cause


def _has_usual_rate(model: Any) -> bool:
    return bool(model.learning_rate == type(model).learning_rate)


def _epochs_done(model: Any) -> int:
    return int(model.plan_.value("last_epoch", model.setting("epochs")))


def _updates(model: Any, training: LabelledClips) -> int:
    return _epochs_done(model) * math.ceil(len(training.clips) / int(model.batch))


def _silent_layer(model: Any, training: LabelledClips) -> str | None:
    if not model.is_spiking:
        return None
    chosen = training.profile.sample(model.batch)
    batch = model.as_batch(np.stack([model.encode(clip).samples[0] for clip in chosen]))
    return silent_layer(model.network_, model.network_input(batch))
