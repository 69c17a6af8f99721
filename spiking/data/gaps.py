"""The unlabelled time between the segments of a continuous recording."""

from collections.abc import Iterable, Sequence
from copy import copy

import numpy as np

from spiking.data.recording import Recording
from spiking.encoders import evenly_chosen
from spiking.events import Clip


def segments_by_recording(clips: Iterable[Clip]) -> list[list[int]]:
    """The indices of the clips that are spans of each file, in order of time."""
    found: dict[str, list[tuple[int, int]]] = {}
    for index, clip in enumerate(clips):
        if isinstance(clip, Recording) and clip.path and None not in (clip.start_us, clip.end_us):
            found.setdefault(clip.path, []).append((clip.span[0], index))
    return [[index for _, index in sorted(own)] for own in found.values()]


def gap_clips(clips: Sequence[Clip], length_us: int, most: int) -> list[Recording]:
    """Up to `most` clips of about this length, spread over the gaps between these segments.

    They keep a quarter of that length from the segments, whose ends are seldom marked exactly.
    """
    gaps, margin = [], length_us // 4
    for indices in segments_by_recording(clips):
        own: list = [clips[index] for index in indices]
        reached = np.maximum.accumulate([one.end_us for one in own]).tolist()
        for earlier, end_us, later in zip(own, reached, own[1:], strict=False):
            start_us, stop_us = end_us + margin, later.start_us - margin
            starts = range(start_us, stop_us - length_us // 2, max(length_us // 2, 1))
            gaps += [(earlier, one, stop_us) for one in starts[:: len(starts) // most + 1]]
    chosen = []
    for index in evenly_chosen(len(gaps), min(len(gaps), most)):
        earlier, start_us, stop_us = gaps[index]
        chosen.append(gap := copy(earlier))
        gap.start_us, gap.end_us = start_us, min(start_us + length_us, stop_us)
    return chosen
