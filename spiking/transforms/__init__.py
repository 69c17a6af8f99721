"""Filters on events."""
