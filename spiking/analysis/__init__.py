"""Describing event data: pictures of it, and the profile from which models are planned."""
