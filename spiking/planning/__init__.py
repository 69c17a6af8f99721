"""Choosing a model's settings from the profile of its training data."""

from spiking.planning.counts import plan_counts

__all__ = ["plan_counts"]
