"""Choosing how long to train."""

import numpy as np

from spiking.analysis.profile import DataProfile
from spiking.planning.plan import Plan

_MIN_EPOCHS, _MAX_EPOCHS = 15, 100
# Dense layers are quick and learn slowly. Convolutions over many steps are the opposite.
_FLAT_RATIO, _MOVING_RATIO, _USUAL_STEPS = 2.0, 0.5, 64


def plan_epochs(plan: Plan, profile: DataProfile, usual_samples: int) -> None:
    """Enough epochs for the network to see about `usual_samples` windows."""
    sample, windows = profile.clip_sample, float(len(profile.originals))
    if "step_us" in plan:
        lengths = sample.durations_us / (plan.value("step_us") * plan.value("steps"))
        windows *= np.maximum(np.rint(lengths), 1).mean()
    if plan.value("memory"):
        ratio = _FLAT_RATIO if sample.is_flat else _MOVING_RATIO
        usual_samples = int(usual_samples * ratio * min(_USUAL_STEPS / plan.value("steps"), 1))
    epochs = min(max(round(usual_samples / windows), _MIN_EPOCHS), _MAX_EPOCHS)
    plan.choose("epochs", epochs, f"The network then sees about {epochs * windows:,.0f} samples.")
