"""Validating a data set: one pass that lists every problem before a long run meets one."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from spiking.data.copies import EventDigest
from spiking.data.cuts import is_cut
from spiking.data.datasets import Dataset
from spiking.data.listing import suffix_of
from spiking.data.opening import list_dataset
from spiking.data.recording import Recording
from spiking.data.splits import Fold, shared_subjects_note
from spiking.errors import SpikingError
from spiking.events import Sensor
from spiking.io import RecordingWarning
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

# Report imbalance when the largest class is this many times the smallest.
_IMBALANCE = 2
_SKIPPED_SHOWN = 20


@dataclass
class Findings:
    """Messages that each name a file or class. The first three kinds are errors."""

    damaged: list[str] = field(default_factory=list)
    sensor_sizes: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    imbalance: list[str] = field(default_factory=list)
    shared_subjects: list[str] = field(default_factory=list)
    cut_recordings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def readable(self) -> bool:
        return not (self.damaged or self.sensor_sizes)

    @property
    def faults(self) -> int:
        return len(self.damaged + self.sensor_sizes + self.leaks)

    def lines(self) -> list[str]:
        lines = []
        for kind in fields(self):
            if found := getattr(self, kind.name):
                title = kind.name.replace("_", " ").capitalize()
                shown = found[:_SKIPPED_SHOWN] if kind.name == "skipped" else found
                lines += [f"{title} ({len(found):,}):", *(f"  {item}" for item in shown)]
                lines += ["  --json lists them all."] * (len(shown) < len(found))
        if not any(getattr(self, kind.name) for kind in fields(self) if kind.name != "skipped"):
            lines.append("No damaged, empty or duplicated recordings, and no class imbalance.")
        return lines


class _ClipSummary(NamedTuple):
    sensor: Sensor
    events: int
    digest: str


def check(source: Any, **reading: Any) -> Findings:
    """Read every event of a data set, and list its problems.

    Parameters
    ----------
    source : path, str or Dataset
        Anything that `spiking.dataset` opens.
    **reading
        The options of `spiking.read`.

    Returns
    -------
    Findings
        A list of messages for each kind of problem. `faults` counts those that would stop a run
        or inflate its scores, and `lines()` formats them all.
    """
    data = list_dataset(source, strict=False, **reading)
    rows_of = defaultdict(list)
    for row, recording in enumerate(data.recordings):
        rows_of[id(recording.origin)].append(row)
    findings, summaries = Findings(), {}
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", RecordingWarning)
        results = parallel_map(lambda rows: _read_file(data, rows), rows_of.values())
        for found, faults in track(results, "Checking", len(rows_of)):
            summaries.update(found)
            findings.damaged += faults
        sources = data.sources.tolist()
    findings.cut_recordings = sorted(set(filter(is_cut, sources)))
    # The rarest reasons come first, so that thousands of pictures cannot hide one recording.
    kinds = {name: (reason, suffix_of(name)) for name, reason in data.skipped.items()}
    frequency = Counter(kinds.values())
    names = sorted(kinds, key=lambda name: frequency[kinds[name]])
    findings.skipped = [f"{name}: {data.skipped[name]}" for name in names]
    if data.splits is not None:
        fold = Fold(*(np.flatnonzero(data.splits == side) for side in Fold._fields))
        findings.shared_subjects = (
            [note] if (note := shared_subjects_note(data, fold).strip()) else []
        )
    findings.repaired = sorted({str(w.message) for w in warned if w.category is RecordingWarning})
    findings.empty = [
        f"{data.recordings[row]}" for row, item in summaries.items() if not item.events
    ]
    findings.sensor_sizes = _size_mismatches(data, summaries)
    _find_duplicates(data, summaries, findings)
    findings.leaks += _split_leaks(data)
    counts = Counter(data.labels.tolist()).most_common()
    if counts and counts[0][1] >= _IMBALANCE * counts[-1][1]:
        (most, high), (least, low) = counts[0], counts[-1]
        findings.imbalance = [
            f"{most} has {high:,} clips and {least} has {low:,}. Always answering {most} scores "
            f"{high / len(data):.0%}, so use balanced accuracy."
        ]
    return findings


def _read_file(data: Dataset, rows: list[int]) -> tuple[dict[int, _ClipSummary], list[str]]:
    recordings = [data.recordings[row] for row in rows]
    faults = []
    # The clips of one file usually share their paired frames, which are checked once.
    paired = {source: r for r in recordings if r.path for source in r.frame_sources.items()}
    for (modality, _), recording in paired.items():
        try:
            recording.frames(modality, 1)
        except SpikingError as error:
            faults.append(str(error))
    try:
        # A full pass finds damage outside the clips, and gives each clip a seek position.
        has_spans = any((r.start_us, r.end_us) != (None, None) for r in recordings)
        survey = recordings[0].origin.survey() if has_spans else None
        summaries = [_summarise(r.cut(survey)[0] if survey else r) for r in recordings]
    except SpikingError as error:
        return {}, [str(error) if recordings[0].path else f"{recordings[0]}: {error}"]
    return dict(zip(rows, summaries, strict=True)), list(dict.fromkeys(faults))


def _summarise(recording: Recording) -> _ClipSummary:
    digest = EventDigest()
    for chunk in recording.stored_chunks():
        digest.add(chunk)
    return _ClipSummary(chunk.sensor, digest.events, digest.text())


def _size_mismatches(data: Dataset, summaries: dict[int, _ClipSummary]) -> list[str]:
    declared = Counter(item.sensor for item in summaries.values() if item.sensor.declared)
    if not declared:
        return []
    commonest = declared.most_common(1)[0][0]
    odd = (
        f"{data.recordings[row].name} is {size}, but most are {commonest}."
        for row, (size, _, _) in summaries.items()
        if (size != commonest and size.declared)
        or size.width > commonest.width
        or size.height > commonest.height
    )
    return list(dict.fromkeys(odd))


def _find_duplicates(data: Dataset, summaries: dict[int, _ClipSummary], findings: Findings) -> None:
    rows_of = defaultdict(list)
    for row, item in summaries.items():
        if item.events:
            rows_of[item.digest].append(row)
    for rows in rows_of.values():
        if len(rows) > 1:
            names = " and ".join(str(data.recordings[row]) for row in rows)
            splits = set() if data.splits is None else set(data.splits[rows].tolist())
            if len(splits) > 1:
                findings.leaks.append(f"{names} are duplicates, in {_joined(splits)}.")
            else:
                labels = set(data.labels[rows].tolist())
                labelled = f", labelled {_joined(labels)}" * (len(labels) > 1)
                findings.duplicates.append(f"{names} hold the same events{labelled}.")


def _split_leaks(data: Dataset) -> list[str]:
    found = []
    for kind, values in (("subject", data.subjects), ("recording", data.sources)):
        if values is not None and data.splits is not None:
            splits_of = defaultdict(set)
            for value, split in zip(values.tolist(), data.splits.tolist(), strict=True):
                splits_of[value].add(split)
            found += [
                f"The {kind} {value} is in {_joined(splits)}."
                for value, splits in splits_of.items()
                if len(splits) > 1 and value not in data.shared_subjects
            ]
    return found


def _joined(names: Iterable[str]) -> str:
    return " and ".join(sorted(names))
