"""Noticing that a training failed, so that it is never reported as a finding."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spiking.analysis.sample import stratified
from spiking.utils.formatting import format_setting

# Most models pass on a few clips. One that does not gets a second look, at many.
_LOOKS = 48, 1000
_MAX_SILENT = 0.5
_HARMLESS = "seed", "device", "checkpoint"
# Above chance means by this share of the way to a perfect score, or by two standard errors.
_MARGIN, _STANDARD_ERRORS = 0.1, 2


class FailedTrainingWarning(UserWarning):
    """`fit` gave a model that is silent, or no better than chance, on its own training clips."""


def symptom(evidence: Callable[[np.ndarray], np.ndarray], targets: np.ndarray) -> str | None:
    """What is wrong with a model, if anything. `evidence` takes indices of its training clips."""
    found = None
    for count in _LOOKS:
        rows = stratified(targets, count)
        found = _symptom(evidence(rows), targets[rows])
        if found is None or len(rows) == len(targets):
            break
    return found


def suspect_settings(settings: dict[str, Any], defaults: dict[str, Any]) -> str:
    """A sentence that blames the changed settings for a failure, or else the labels."""
    changed = [
        f"{name}={format_setting(value)}"
        for name, value in settings.items()
        if isinstance(value, int | float | str | tuple | type)
        and name not in _HARMLESS
        and value != defaults[name]
    ]
    if changed:
        return f"The likely cause is among these settings: {', '.join(changed)}."
    return "Check the labels with `spiking info`: the classes may not differ in what it sees."


def _symptom(evidence: np.ndarray, targets: np.ndarray) -> str | None:
    answered = evidence.any(axis=1)
    if (silent := 1 - answered.mean()) > _MAX_SILENT:
        return f"It gives no answer for {silent:.0%} of its own training clips"
    hits = answered & (evidence.argmax(axis=1) == targets)
    recalls = np.bincount(targets, hits) / np.bincount(targets)
    chance = 1 / len(recalls)
    error = math.sqrt(chance * (1 - chance) / len(targets))
    if recalls.mean() <= chance + min(_MARGIN * (1 - chance), _STANDARD_ERRORS * error):
        return (
            f"It gets {recalls.mean():.0%} of its own training clips right, where guessing gets "
            f"{chance:.0%}"
        )
    return None
