"""Changing the plan after a failed training."""

from spiking.planning.augmentation import PLANNED_CHANGES
from spiking.planning.plan import Choice, Plan

_RATE_FACTOR = 0.25
_REASON = "A first try failed."


def plan_second_try(plan: Plan, silent_layer: str | None, learning_rate: float | None) -> None:
    """Make learning easier. `learning_rate` is the first try's, or None if the user set it."""
    for name in PLANNED_CHANGES:
        if plan.value(name) and not plan.is_given(name):
            plan[name] = Choice(0.0, _REASON)
    if silent_layer:
        plan["rescale"] = Choice(True, f"The layer {silent_layer} was silent in a first try.")
    elif learning_rate:
        plan["learning_rate"] = Choice(_RATE_FACTOR * learning_rate, _REASON)
        if plan.value("muon_rate") and not plan.is_given("muon_rate"):
            plan["muon_rate"] = Choice(_RATE_FACTOR * plan.value("muon_rate"), _REASON)
