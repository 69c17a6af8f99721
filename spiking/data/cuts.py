"""Finding the files that were cut from one recording and still carry its timestamps.

Overlapping files hold the same run of events. Abutting files share no events, so they are linked
by their spans, and only where their names or the number of such matches rule out chance.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from spiking.data.recording import Recording
from spiking.errors import SpikingError
from spiking.events import Events
from spiking.io import EventFile
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

IN_MEMORY = "<in memory"
_CUT_NOTE = " (cut into "
# A file that starts before this has a clock of its own, or is the first cut of its recording.
_NEAR_ZERO_US = 10_000
# Overlap is looked up by a file's first few events, and confirmed on more.
_MIN_OVERLAP_EVENTS, _LOOKUP_EVENTS, _HEAD_EVENTS = 3, 16, 256
# A cut may fall in a pause of twice a file's longest, up to this fraction of its duration.
_MAX_GAP_FRACTION = 0.05
_CHANCE_PROBES, _SIGNIFICANCE = 100, 1e-3

Link = tuple[int, int]


class _Head(NamedTuple):
    first_us: int
    keys: np.ndarray


class _Extent(NamedTuple):
    start_us: int
    end_us: int
    tolerance_us: int
    # The files whose first events are also in this one.
    contains: set[int]


def is_cut(source: str) -> bool:
    return _CUT_NOTE in source


def merge_cut_sources(recordings: Sequence[Recording], labels: Sequence[str]) -> None:
    """Give one `source` to the recordings whose files or arrays were cut from one recording."""
    rows_of = defaultdict(list)
    for row, recording in enumerate(recordings):
        if recording.path or recording.source.startswith(IN_MEMORY):
            rows_of[recording.path or id(recording.origin)].append(row)
    files = [recordings[rows[0]] for rows in rows_of.values()]
    links = _find_links(files, [labels[rows[0]] for rows in rows_of.values()])
    pairs = [(files[one].source, files[other].source) for one, other in links]
    # A file that is in two data sets may have been merged in only one of them.
    pairs += [
        (recordings[rows[0]].source, recordings[rows[-1]].source) for rows in rows_of.values()
    ]
    if not (pairs := [pair for pair in pairs if pair[0] != pair[1]]):
        return
    sources, numbers = np.unique(pairs, return_inverse=True)
    ones, others = numbers.reshape(-1, 2).T
    components = connected(ones, others, len(sources))
    firsts = sources[np.unique(components, return_index=True)[1]]
    first_of = dict(zip(sources.tolist(), firsts[components].tolist(), strict=True))
    counts = Counter(first_of.get(file.source) for file in files)
    for recording in recordings:
        if first := first_of.get(recording.source):
            recording.source = f"{first.partition(_CUT_NOTE)[0]}{_CUT_NOTE}{counts[first]} parts)"


def connected(ones: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """The component of each of `count` nodes, in the graph with these edges."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = coo_array((np.ones(len(ones)), (ones, others)), shape=(count, count))
    return connected_components(edges, directed=False)[1]


def _find_links(files: list[Recording], labels: list[str]) -> list[Link]:
    reading = track(parallel_map(_read_head, files), "Reading start times", len(files))
    heads = {number: head for number, head in enumerate(reading) if head}
    repeats = Counter(hash(head.keys.tobytes()) for head in heads.values())
    later_us = max(_NEAR_ZERO_US, min((head.first_us for head in heads.values()), default=0) + 1)
    sought = {
        number: head
        for number, head in heads.items()
        if head.first_us >= later_us or repeats[hash(head.keys.tobytes())] > 1
    }
    if not sought:
        return []
    index = _HeadIndex(sought)
    scans = parallel_map(lambda number: _scan(files[number], index), heads)
    scans = track(scans, "Looking for cuts of one recording", len(heads))
    extents = {number: extent for extent, number in zip(scans, heads, strict=True) if extent}
    links = [
        (number, other)
        for number, extent in extents.items()
        for other in extent.contains & extents.keys()
        if extents[other][:2] != extent[:2]  # whole copies are reported as duplicates
    ]
    return links + _abutting(extents, {later for _, later in links}, files, labels)


def _chunks(file: Recording, size: int = 2**18) -> Iterator[Events]:
    if isinstance(file.origin, EventFile):
        return file.origin.chunks(None, None, None, size)
    return file.origin.chunks(None, None, None)


def _keys(events: Events, rows: slice | np.ndarray) -> np.ndarray:
    """One integer for each event. Only the low bits of the time remain, which is enough."""
    return events.t[rows] << 27 | events.y[rows] << 14 | events.x[rows] << 1 | events.p[rows]


def _read_head(file: Recording) -> _Head | None:
    parts: list[Events] = []
    # A damaged file is reported by whatever reads it for its events.
    with suppress(SpikingError):
        for chunk in _chunks(file, 4 * _HEAD_EVENTS):
            parts.append(chunk)
            if sum(map(len, parts)) >= _HEAD_EVENTS:
                break
        if len(head := Events.join(parts)) >= _LOOKUP_EVENTS:
            return _Head(int(head.t[0]), _keys(head, slice(_HEAD_EVENTS)))
    return None


class _HeadIndex:
    """Finds where the first events of some files occur in another."""

    def __init__(self, heads: dict[int, _Head]) -> None:
        self._times = np.unique([head.first_us for head in heads.values()])
        self._first_keys = np.unique([head.keys[0] for head in heads.values()])
        self._heads = defaultdict(list)
        for number, head in heads.items():
            for length in (_MIN_OVERLAP_EVENTS, _LOOKUP_EVENTS):
                self._heads[head.keys[:length].tobytes()].append((number, head.keys))

    def search(self, events: Events) -> Iterator[int]:
        times = self._times[slice(*self._times.searchsorted((events.start_us, events.end_us)))]
        firsts, ends = events.t.searchsorted(times), events.t.searchsorted(times, "right")
        counts = ends - firsts
        rows = np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
        keys = _keys(events, rows)
        nearest = self._first_keys.take(self._first_keys.searchsorted(keys), mode="clip")
        for row in rows[nearest == keys].tolist():
            run = _keys(events, slice(row, row + _HEAD_EVENTS))
            length = _LOOKUP_EVENTS if len(run) >= _LOOKUP_EVENTS else _MIN_OVERLAP_EVENTS
            for number, head in self._heads.get(run[:length].tobytes(), ()):
                if np.array_equal(run[: len(head)], head[: len(run)]):
                    yield number


def _scan(file: Recording, index: _HeadIndex) -> _Extent | None:
    contains: set[int] = set()
    start_us, longest_pause_us = None, 1
    tail: list[Events] = []
    try:
        for chunk in _chunks(file):
            start_us = chunk.start_us if start_us is None else start_us
            events = Events.join([*tail, chunk])
            contains.update(index.search(events))
            longest_pause_us = int(np.diff(events.t).max(initial=longest_pause_us))
            if len(events):
                tail = [events.between(int(events.t[-_LOOKUP_EVENTS:][0]), events.end_us)]
    except SpikingError:
        return None
    assert start_us is not None
    tolerance_us = min(2 * longest_pause_us, _MAX_GAP_FRACTION * (chunk.end_us - start_us))
    return _Extent(start_us, chunk.end_us, int(tolerance_us) + 1, contains)


def _abutting(
    extents: dict[int, _Extent], linked: set[int], files: list[Recording], labels: list[str]
) -> list[Link]:
    """Link each file that is not `linked` yet to the file that ends where it starts."""
    number_of = {_numbered(files[number].name): number for number in extents}
    links, unexplained = [], []
    for number, extent in extents.items():
        if number in linked or extent.start_us < _NEAR_ZERO_US:
            continue
        before = number_of.get(_numbered(files[number].name, -1), number)
        gap_us = abs(extent.start_us - extents[before].end_us)
        if before != number and gap_us <= max(extent.tolerance_us, extents[before].tolerance_us):
            links.append((before, number))
        else:
            unexplained.append(number)
    free = sorted(extents.keys() - {before for before, _ in links}, key=lambda n: extents[n].end_us)
    ends = np.array([extents[number].end_us for number in free])
    if not unexplained:
        return links
    starts, _, tolerances = np.array([extents[number][:3] for number in unexplained]).T

    def matches(shift: int) -> tuple[np.ndarray, np.ndarray]:
        times = starts - 2 * shift * tolerances
        return ends.searchsorted(times - tolerances), ends.searchsorted(times + tolerances, "right")

    from scipy.special import gammainc

    # Among many independent recordings some abut by chance, as often as at shifted start times.
    found, *by_chance = (np.less(*matches(shift)).sum() for shift in range(_CHANCE_PROBES + 1))
    if not found or gammainc(found, np.mean(by_chance)) > _SIGNIFICANCE:  # the Poisson tail
        return links
    words = {number: _name_words(files[number].name) for number in extents}
    for number, first, end in zip(unexplained, *matches(0), strict=True):
        # Recordings that were all cut at the same times give several candidates. The label and
        # the names choose among them, and all are linked if those cannot.
        candidates = [other for other in free[first:end] if other != number]
        candidates = [
            other for other in candidates if labels[other] == labels[number]
        ] or candidates
        shared = {other: len(words[other] & words[number]) for other in candidates}
        most = max(shared.values(), default=0)
        links += [(other, number) for other, count in shared.items() if count == most]
    return links


def _numbered(name: str, step: int = 0) -> tuple[str, int, str]:
    """The name around its last number, and that number plus `step`."""
    match = re.fullmatch(r"(.*?)(\d{1,18})([^\d/\\]*?(?:\.[a-zA-Z]\w*)?)", name)
    return (match[1], int(match[2]) + step, match[3]) if match else (name, 0, "")


def _name_words(name: str) -> set[tuple[int, str]]:
    return set(enumerate(reversed(re.findall(r"[^\W_]+", name))))
