"""Digests of the clips that a model was trained on, so that none is later called held out."""

from collections.abc import Iterable

import numpy as np

from spiking.data import Dataset, Recording
from spiking.data.copies import HEAD_DIGEST_BYTES, head_digest
from spiking.events import Clip
from spiking.transforms.preprocessing import original_clip


def training_digests(clips: Iterable[Clip]) -> bytes:
    """The distinct head digests of these clips, joined."""
    return b"".join(sorted(set(map(_digest, clips))))


def are_among(clips: Iterable[Clip], digests: bytes) -> np.ndarray:
    """Whether each clip starts with the same events as one of those that gave `digests`."""
    starts = range(0, len(digests), HEAD_DIGEST_BYTES)
    known = {digests[start : start + HEAD_DIGEST_BYTES] for start in starts}
    return np.array([bool(known) and _digest(clip) in known for clip in clips], bool)


def overlap_with(data: Dataset, digests: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Which clips were trained on, and which share a subject or a recording with one of those."""
    seen = are_among(data.recordings, digests)
    return seen, np.isin(data.groups, data.groups[seen]) if seen.any() else seen


def _digest(clip: Clip) -> bytes:
    clip = original_clip(clip)
    return clip.head_digest() if isinstance(clip, Recording) else head_digest(clip.chunks())
