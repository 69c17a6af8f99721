"""Dataset: recordings with their labels, subjects, splits and tags."""

import re
import unicodedata
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spiking.data.cuts import IN_MEMORY, merge_cut_sources
from spiking.data.recording import Recording
from spiking.encoders import Encoder
from spiking.errors import SpikingError, unknown
from spiking.events import Clip, Events, common_sensor
from spiking.io import as_clip

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# The source of each live object that a Dataset has wrapped, by its id.
_MEMORY_SOURCES: dict[int, str] = {}


class Dataset:
    """Labelled clips. `data[i]` is `(recording, label)`.

    Parameters
    ----------
    recordings : iterable of Recording, Events or event arrays
    labels : array-like of shape (clip,)
    subjects : array-like of shape (clip,), optional
        Who was recorded. A split keeps each subject on one side.
    splits : array-like of shape (clip,), optional
        "train", "validation" or "test", if the data has its own split.
    tags : mapping of str to array-like of shape (clip,), optional
        Any other metadata.
    name : str
    simulated : bool, default False
        Whether reports must call the data simulated.

    Attributes
    ----------
    recordings, labels, subjects, splits, tags, name, simulated
        The parameters. Labels, subjects, splits and tags become string arrays.
    skipped : dict of str to str
        Each file or line that was left out when the set was opened, with the reason.
    shared_subjects : frozenset of str
        Subjects that a published split has on several sides. They are reported, not refused.
    opened_with : dict or None
        The arguments of `spiking.dataset` that open these clips again, if there are any.

    Examples
    --------
    >>> data = Dataset([Recording("a.aedat4"), Recording("b.aedat4")], ["wave", "clap"])
    >>> data.classes
    ['clap', 'wave']
    """

    def __init__(
        self,
        recordings: Iterable[Clip],
        labels: ArrayLike,
        subjects: ArrayLike | None = None,
        splits: ArrayLike | None = None,
        tags: Mapping[str, ArrayLike] | None = None,
        name: str = "recordings",
        simulated: bool = False,
    ) -> None:
        wrapped: dict[int, tuple[Any, Recording]] = {}
        self.recordings = [
            clip if isinstance(clip, Recording) else _wrap_in_memory(clip, wrapped)
            for clip in recordings
        ]
        if unsized := [r for _, r in wrapped.values() if not r.sensor.declared]:
            sensor = common_sensor(r for _, r in wrapped.values())
            for recording in unsized:
                recording.share_sensor(sensor)
        self.name, self.simulated = name, simulated
        self.skipped: dict[str, str] = {}
        self.shared_subjects: frozenset[str] = frozenset()
        self.opened_with: dict[str, Any] | None = None
        self._cuts_merged = False
        for kind, values in (("label", labels), ("subject", subjects)):
            _refuse_missing(kind, values)
        self.labels = self._column("labels", labels)
        self.subjects = None if subjects is None else self._column("subjects", subjects)
        self.splits = None if splits is None else _split_names(self._column("splits", splits))
        self.tags = {tag: self._column(tag, values) for tag, values in (tags or {}).items()}

    def _column(self, name: str, values: ArrayLike) -> np.ndarray:
        column = np.asarray(values).astype(str)
        if column.shape != (len(self),):
            raise SpikingError(f"{len(self)} recordings need as many {name}, not {column.shape}.")
        return column

    @property
    def classes(self) -> list[str]:
        return np.unique(self.labels).tolist()

    @property
    def sources(self) -> np.ndarray:
        """Each clip's source recording. Without subjects, the first use calls `merge_cuts`."""
        if self.subjects is None:
            self.merge_cuts()
        return np.array([recording.source for recording in self.recordings], str)

    def merge_cuts(self) -> None:
        """Read the files, and give one source to those that were cut from one recording."""
        if not self._cuts_merged:
            merge_cut_sources(self.recordings, self.labels.tolist())
            self._cuts_merged = True

    @property
    def groups(self) -> np.ndarray:
        """Each clip's group, which a split keeps whole: its subject, else its source recording."""
        return self.sources if self.subjects is None else self.subjects

    def subset(self, indices: ArrayLike | slice) -> "Dataset":
        """The clips selected by indices, a slice or a boolean mask, as a Dataset."""
        rows = np.arange(len(self))
        chosen = rows[indices] if isinstance(indices, slice) else np.asarray(indices)
        rows = rows[chosen if chosen.size else []]
        return self.with_recordings([self.recordings[row] for row in rows], rows)

    def with_recordings(self, recordings: Sequence[Recording], rows: np.ndarray) -> "Dataset":
        """A Dataset of other recordings, with the metadata of this one's `rows`."""
        subjects, splits = (c if c is None else c[rows] for c in (self.subjects, self.splits))
        tags = {tag: values[rows] for tag, values in self.tags.items()}
        data = Dataset(
            recordings, self.labels[rows], subjects, splits, tags, self.name, self.simulated
        )
        data.skipped, data.shared_subjects = self.skipped, self.shared_subjects
        data._cuts_merged = self._cuts_merged
        return data

    def encoded(self, name: str, **settings: Any) -> "EncodedDataset":
        """A view for a torch `DataLoader`. The arguments are those of `spiking.encode`.

        Item i is `(frames, index into classes)`, and is encoded when it is requested.
        """
        sensor = common_sensor(self.recordings)  # found now, and not once in every worker
        targets = np.unique(self.labels, return_inverse=True)[1]
        return EncodedDataset(self.recordings, targets, Encoder(name, size=sensor[:2], **settings))

    def __len__(self) -> int:
        return len(self.recordings)

    def __getitem__(self, index: int) -> tuple[Recording, str]:
        return self.recordings[index], str(self.labels[index])

    def __repr__(self) -> str:
        kind = "simulated clips" if self.simulated else "clips"
        skipped = f", {len(self.skipped):,} skipped" * bool(self.skipped)
        return f"Dataset({self.name!r}, {len(self):,} {kind}, {len(self.classes)} classes{skipped})"


@dataclass(frozen=True)
class EncodedDataset:
    """Item i is a clip's frames, encoded when asked for, and the index of its class."""

    recordings: Sequence[Recording]
    targets: np.ndarray
    encoder: Encoder

    def __len__(self) -> int:
        return len(self.recordings)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.encoder(self.recordings[index]), int(self.targets[index])


def _refuse_missing(kind: str, values: ArrayLike | None) -> None:
    """Converted to text, missing values would become a class or subject called "nan"."""
    if values is None or (isinstance(values, np.ndarray) and values.dtype.kind == "U"):
        return
    for row, value in enumerate(np.asarray(values, object).ravel()):
        if not isinstance(value, str) and str(value) in ("None", "nan", "<NA>"):
            raise SpikingError(f"The {kind} of clip {row} is {value}. Fill it in, or leave it out.")


def _wrap_in_memory(clip: Any, wrapped: dict[int, tuple[Any, Recording]]) -> Recording:
    """Wrap in-memory events as a Recording. An object that is listed twice has one source."""
    if id(clip) not in wrapped:
        events = as_clip(clip)
        name = f"clip {len(wrapped)}"
        recording = Recording.generated(events.events, name=name, sensor=events.sensor)
        recording.source = _memory_source(clip)
        wrapped[id(clip)] = clip, recording
    return wrapped[id(clip)][1]


def _memory_source(clip: Any) -> str:
    """A name that stays with the object while it lives. An id alone is reused once it is freed."""
    owner = clip.t if isinstance(clip, Events) else clip  # Events take no weak references
    if id(owner) in _MEMORY_SOURCES:
        return _MEMORY_SOURCES[id(owner)]
    source = f"{IN_MEMORY} {token_hex(8)}>"
    if hasattr(owner, "__weakref__") or isinstance(owner, np.ndarray):
        weakref.finalize(owner, _MEMORY_SOURCES.pop, id(owner))
        _MEMORY_SOURCES[id(owner)] = source
    return source


def split_of(name: str) -> str | None:
    """The split that a folder such as `Train` or `n-cars_test` stands for."""
    words = re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    words = [word for word in words if word not in ("", "set", "data", "split")]
    return SPLIT_NAMES.get(words[-1]) if words else None


def refuse_lookalikes(kind: str, names: Iterable[str]) -> None:
    """Refuse names such as `Anna` and `anna`, or 01 and 1: one subject could be split as two."""
    seen: dict[str, str] = {}
    for name in sorted(set(names)):
        plain = unicodedata.normalize("NFKC", name)
        number = re.fullmatch(r"0*(\d+)(\.0+)?", plain)
        # Single letters are real classes in both cases, as in handwriting.
        key = number[1] if number else plain.casefold() if len(name) > 1 else name
        if seen.setdefault(key, name) != name:
            raise SpikingError(
                f"The {kind}s {seen[key]!r} and {name!r} differ only in case or notation. "
                "Spell them alike, or make them differ more."
            )


def _split_names(given: np.ndarray) -> np.ndarray:
    spellings, rows = np.unique(given, return_inverse=True)
    for spelling in spellings.tolist():
        if not split_of(spelling):
            raise unknown("split", spelling, set(SPLIT_NAMES.values()))
    return np.array([split_of(spelling) for spelling in spellings], str)[rows]
