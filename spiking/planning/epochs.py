"""Choosing how long to train."""

import numpy as np

from spiking.analysis.profile import DataProfile
from spiking.planning.plan import Choice, Plan

_MIN_EPOCHS, _MAX_EPOCHS = 15, 100
# A pattern that may be anywhere is found slowly.
_MAX_POOLED_EPOCHS = 240
# From this many windows, a set is large. It needs fewer epochs, down to this many samples in all.
_LARGE_SET, _LARGE_BUDGET, _MIN_LARGE_EPOCHS = 10_000, 300_000, 4
# Muon needs this share of the samples that AdamW does.
_MUON_RATIO = 0.47
_LEARNED, _LONGER = 0.9, 4
# Dense layers are quick and learn slowly. Convolutions over many steps are the opposite.
_FLAT_RATIO, _MOVING_RATIO, _USUAL_STEPS = 2.5, 0.5, 64


def plan_epochs(plan: Plan, profile: DataProfile, usual_samples: int) -> None:
    """Enough epochs for the network to see about `usual_samples` windows."""
    windows, budget = _windows_and_budget(plan, profile, usual_samples)
    fewest = _MIN_EPOCHS
    if plan.value("muon_rate"):
        fewest = min(fewest, max(round(_LARGE_BUDGET / windows), _MIN_LARGE_EPOCHS))
    most = _MAX_POOLED_EPOCHS if plan.value("global_pool") else _MAX_EPOCHS
    epochs = min(max(round(budget / windows), fewest), most)
    plan.choose("epochs", epochs, f"The network then sees about {epochs * windows:,.0f} samples.")


def is_large_set(plan: Plan, profile: DataProfile) -> bool:
    return window_count(plan, profile) >= _LARGE_SET


def window_count(plan: Plan, profile: DataProfile) -> float:
    """About how many windows the training clips give."""
    if not {"step_us", "steps"} <= plan.keys():
        return len(profile.originals)
    lengths = profile.clip_sample.durations_us / (plan.value("step_us") * plan.value("steps"))
    return len(profile.originals) * float(np.maximum(np.rint(lengths), 1).mean())


def lengthen(plan: Plan, profile: DataProfile, usual_samples: int, accuracy: float) -> bool:
    """Give a small set more epochs if it was still being learned at this training `accuracy`."""
    windows, budget = _windows_and_budget(plan, profile, usual_samples)
    epochs = min(round(budget / windows), _LONGER * _MAX_EPOCHS)
    if accuracy >= _LEARNED or plan.is_given("epochs") or epochs < 2 * plan.value("epochs"):
        return False
    reason = f"After {plan.value('epochs')}, it got only {accuracy:.0%} of its training clips."
    plan["epochs"] = Choice(epochs, reason)
    return True


def _windows_and_budget(plan: Plan, profile: DataProfile, usual: int) -> tuple[float, float]:
    sample, windows = profile.clip_sample, window_count(plan, profile)
    if not plan.value("memory"):
        is_quick = plan.value("muon_rate") and not plan.value("global_pool")
        return windows, usual * (_MUON_RATIO if is_quick else 1)
    ratio = _FLAT_RATIO if sample.is_flat else _MOVING_RATIO
    return windows, usual * ratio * min(_USUAL_STEPS / plan.value("steps"), 1)
