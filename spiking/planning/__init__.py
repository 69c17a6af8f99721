"""Choosing a model's settings from the profile of its training data."""

from spiking.planning.counts import plan_counts
from spiking.planning.plan import Choice, Plan

__all__ = ["Choice", "Plan", "plan_counts"]
