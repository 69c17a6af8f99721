"""Recording: a small, picklable handle to one clip."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from typing import Any, Self

import numpy as np

from spiking.data.copies import HEAD_EVENTS, head_digest
from spiking.data.origins import FrameMaker, Generated, SharedSensor
from spiking.data.pictures import MODALITIES, camera_frames, stored_frames
from spiking.encoders.windows import whole_number
from spiking.errors import SpikingError, unknown
from spiking.events import Events, Sensor
from spiking.io import EventFile, ReadOptions
from spiking.io.file import CHUNK_EVENTS, Bookmark, FileIndex, file_stamp
from spiking.utils.files import PathLike

MAX_CLIPS = 2_000_000
_HEAD_CHUNK_EVENTS = 2**12


class Recording:
    """A lazy handle to the events of a file, or of a time range in it.

    Parameters
    ----------
    path : path
    size : (width, height), optional
        The sensor size, for a file that stores none.
    start_us, end_us : int, optional
        A half-open range of the file's own timestamps, in microseconds.
    frames : mapping, optional
        For each modality, such as "rgb", a video file or a folder of pictures.
    **reading
        The other options of `spiking.read`.

    Attributes
    ----------
    source : str
        Identifies the original recording. Clips that were cut from one recording share it.

    Examples
    --------
    >>> clips = Recording("long.aedat4").clips(200_000)
    >>> events = clips[0].events()
    """

    origin: EventFile | Generated
    source: str
    start_us: int | None = None
    end_us: int | None = None
    frame_sources: Mapping[str, str | FrameMaker] = {}
    _sensor: Sensor | SharedSensor | None = None
    _bookmark: Bookmark | None = None
    # The `_version` that was last read, and its head digest. It spares a second reading.
    _head: tuple[Any, bytes] = None, b""
    # The span of the whole origin, which paired pictures cover. `cut` sets it.
    whole_span: tuple[int, int] | None = None

    def __init__(
        self,
        path: PathLike,
        size: tuple[int, int] | None = None,
        *,
        start_us: int | None = None,
        end_us: int | None = None,
        frames: Mapping[str, PathLike] | None = None,
        **reading: Any,
    ) -> None:
        self.name, self.source = os.fspath(path), os.path.realpath(path)
        self.origin = EventFile(os.path.abspath(path), ReadOptions(size, **reading))
        self.start_us, self.end_us = start_us, end_us
        self.frame_sources = _checked_modalities(
            {k: os.path.abspath(v) for k, v in (frames or {}).items()}
        )

    @classmethod
    def of(cls, origin: EventFile | Generated, name: str, source: str, **fields: Any) -> Self:
        """A handle to an origin that other recordings may share. It does not access the disk."""
        recording = cls.__new__(cls)
        vars(recording).update(origin=origin, name=name, source=source, **fields)
        return recording

    @classmethod
    def generated(
        cls,
        make: Callable[[], Events],
        *,
        name: str,
        sensor: Sensor | None = None,
        frames: Mapping[str, FrameMaker] | None = None,
    ) -> Self:
        """A clip whose events the picklable function `make()` returns whenever it is read.

        `frames` maps a modality to a function of `count`, which returns that many evenly spaced
        frames, or all for None, as `(time, channel, height, width)`.
        """
        sources = _checked_modalities(frames or {})
        return cls.of(Generated(make), name, name, _sensor=sensor, frame_sources=sources)

    @property
    def path(self) -> str | None:
        return self.origin.path if isinstance(self.origin, EventFile) else None

    @property
    def sensor(self) -> Sensor:
        """The stored or given size, else the smallest that holds the file or its whole data set."""
        if self._sensor is None:
            self._sensor = self.origin.sensor()
        return self._sensor.find() if isinstance(self._sensor, SharedSensor) else self._sensor

    def share_sensor(self, sensor: Sensor | SharedSensor) -> None:
        self._sensor = sensor

    @property
    def identity(self) -> str | None:
        """A cache key that changes whenever the events or frames may have; None with no file."""
        if not isinstance(self.origin, EventFile):
            stored = getattr(self.origin.make, "identity", None)
            return stored and repr((stored, self.start_us, self.end_us))
        files = [self.origin.path]
        for path in map(str, self.frame_sources.values()):
            files += (
                sorted(item.path for item in os.scandir(path)) if os.path.isdir(path) else [path]
            )
        with self.origin.named_errors():
            stamps = [(file, file_stamp(file)) for file in files]
        span = self.start_us, self.end_us
        return repr((stamps, dict(self.frame_sources), self.origin.options, span, self.sensor))

    @property
    def span(self) -> tuple[int, int]:
        """The half-open span in microseconds. Finding it may take a pass over the file."""
        if self.start_us is not None and self.end_us is not None:
            return self.start_us, self.end_us
        first_us, last_us = self._origin_span()
        if self.start_us is not None:
            return self.start_us, max(self.start_us, last_us)
        end_us = last_us if self.end_us is None else self.end_us
        return min(first_us, end_us), end_us

    @property
    def simulated(self) -> bool:
        """Whether the file says that a simulator wrote it."""
        return isinstance(self.origin, EventFile) and self.origin.decoder.simulated

    def events(self) -> Events:
        """Read the whole clip."""
        events = self.origin.read(self.start_us, self.end_us, self._bookmark)
        if self._sensor is None and self.start_us is None and self.end_us is None:
            self._sensor = events.sensor
        if isinstance(self.origin, Generated):
            self._note_head(events)
        return self._on_sensor(events)

    def chunks(self) -> Iterator[Events]:
        """Read the clip in consecutive chunks, with bounded memory."""
        return map(self._on_sensor, self.stored_chunks())

    def stored_chunks(self) -> Iterator[Events]:
        """The chunks with their own sensor size, not the whole file's or data set's."""
        chunks = self.origin.chunks(self.start_us, self.end_us, self._bookmark)
        self._note_head(first := next(chunks))
        yield first
        yield from chunks

    def head_digest(self) -> bytes:
        """A hash of the first events, which costs far less than reading the clip."""
        if self._head[0] == self._version():
            return self._head[1]
        if isinstance(self.origin, Generated):
            return head_digest([self.events()])
        is_near = self.start_us is None or self._bookmark is not None
        size = _HEAD_CHUNK_EVENTS if is_near else CHUNK_EVENTS
        return head_digest(self.origin.chunks(self.start_us, self.end_us, self._bookmark, size))

    def clips(self, clip_us: int, stride_us: int | None = None) -> list[Self]:
        """Cut the recording into clips, after one pass over the file.

        Parameters
        ----------
        clip_us : int
            Clip length in microseconds. A remainder of at least half a clip is a clip of its own,
            and a shorter one is added to the last clip.
        stride_us : int, default `clip_us`
            Microseconds between the starts of clips. By default each event is in exactly one clip.

        Returns
        -------
        list of Recording
        """
        return self.cut(self.origin.survey(), clip_us, stride_us)

    def cut(
        self, survey: FileIndex, clip_us: int | None = None, stride_us: int | None = None
    ) -> list[Self]:
        """Like `clips`, given the origin's survey. With no length, only add a seek position."""
        self.whole_span = survey.span
        self._sensor = self._sensor or survey.sensor
        start_us, end_us = self.span
        spans = [(start_us, end_us)]
        if clip_us is not None:
            with self.origin.named_errors():
                check_clip_count(spans, clip_us, stride_us)
            starts = _clip_starts(start_us, end_us, clip_us, stride_us)
            spans = [(start, min(start + int(clip_us), end_us)) for start in starts]
            if starts.step <= clip_us:
                spans[-1] = starts[-1], end_us
        parts = [copy(self) for _ in spans]
        for part, span in zip(parts, spans, strict=True):
            part.start_us, part.end_us = span
            part._bookmark = survey.bookmark_for(*span)
        return parts

    def uncut(self) -> Self:
        """The whole file of which this is a part."""
        whole = copy(self)
        whole.start_us = whole.end_us = whole._bookmark = None
        return whole

    @property
    def modalities(self) -> tuple[str, ...]:
        """The names that `frames` takes. Only the file's header is read."""
        names = set(self.frame_sources)
        if isinstance(self.origin, EventFile) and self.origin.has_frames():
            names.add("grey")
        return tuple(name for name in MODALITIES if name in names)

    def frames(self, modality: str, count: int | None = None) -> np.ndarray:
        """Read the clip's frames. Paired frames are assumed to span the whole event file.

        Parameters
        ----------
        modality : {"grey", "rgb", "depth", "infrared"}
        count : int, optional
            Return this many evenly spaced frames, instead of all.

        Returns
        -------
        ndarray of shape (time, channel, height, width)
            "rgb" has three channels and the others one. "depth" is uint16 and the others uint8.
        """
        _checked_modalities({modality: None})
        count = None if count is None else whole_number("count", count)
        source = self.frame_sources.get(modality)
        if source is None:
            if modality == "grey" and isinstance(self.origin, EventFile):
                return camera_frames(self.origin, self.start_us, self.end_us, count)
            raise SpikingError(
                f"{self} has no {modality} frames. Name them in a manifest's {modality} column."
            )
        fraction = (0.0, 1.0)
        if self.start_us is not None or self.end_us is not None:
            (start_us, end_us), (first_us, last_us) = self.span, self._origin_span()
            whole_us = max(last_us - first_us, 1)
            fraction = (start_us - first_us) / whole_us, (end_us - first_us) / whole_us
        return stored_frames(source, modality, count, fraction)

    def _version(self) -> tuple[Any, ...]:
        with self.origin.named_errors():
            return self.start_us, self.end_us, self.path and file_stamp(self.path)

    def _note_head(self, first: Events) -> None:
        is_enough = len(first) >= HEAD_EVENTS or isinstance(self.origin, Generated)
        if is_enough and self._head[0] != (version := self._version()):
            self._head = version, head_digest([first])

    def _origin_span(self) -> tuple[int, int]:
        return self.whole_span or self.origin.span()

    def _on_sensor(self, events: Events) -> Events:
        if self._sensor is None and events.sensor.declared:
            return events
        sensor = self.sensor
        if sensor == events.sensor:
            return events
        with self.origin.named_errors():
            return events.on_sensor(sensor)

    def __str__(self) -> str:
        if self.start_us is None and self.end_us is None:
            return self.name
        start, end = ("" if time is None else time for time in (self.start_us, self.end_us))
        return f"{self.name}[{start}:{end}]"

    def __repr__(self) -> str:
        return f"Recording({str(self)!r})"


def check_clip_count(spans: Iterable[tuple[int, int]], clip_us: int, stride_us: int | None) -> None:
    count = sum(len(_clip_starts(*span, clip_us, stride_us)) for span in spans)
    if count > MAX_CLIPS:
        raise SpikingError(
            f"Clips of {clip_us:,} µs would number {count:,}, and the limit is {MAX_CLIPS:,}. "
            "Check the length and its unit, as in 200ms, and the unit of the recordings' times."
        )


def _clip_starts(start_us: int, end_us: int, clip_us: int, stride_us: int | None) -> range:
    clip_us = whole_number("clip_us", clip_us)
    stride_us = clip_us if stride_us is None else whole_number("stride_us", stride_us)
    count = max((end_us - start_us - clip_us + stride_us // 2) // stride_us, 0) + 1
    return range(start_us, start_us + count * stride_us, stride_us)


def _checked_modalities(by_modality: Mapping[str, Any]) -> dict[str, Any]:
    for name in by_modality:
        if name not in MODALITIES:
            raise unknown("modality", name, MODALITIES)
    return dict(by_modality)
