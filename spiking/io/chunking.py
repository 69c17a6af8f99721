"""Regrouping decoded blocks into chunks with contiguous spans, and clips into batches."""

from collections.abc import Iterator
from typing import SupportsIndex

import numpy as np

from spiking.events import Clip, Events, Sensor
from spiking.io.decoder import Block, Columns, empty_columns


def consecutive_chunks(
    blocks: Iterator[tuple[Block, Sensor]],
    sensor: Sensor,
    wanted: tuple[int | None, int | None],
    stored: tuple[int | None, int | None],
) -> Iterator[Events]:
    """Cut blocks to the `wanted` span, and regroup them so that no timestamp is split."""
    start_us, end_us = wanted
    cursor = start_us
    pending: list[list[np.ndarray]] = []  # The next block may continue the latest timestamp.
    last: list[np.ndarray] | None = None
    for block, sensor in blocks:
        columns, t = list(block[:4]), block.t
        is_last = block.resume is None
        if len(t) and end_us is not None and t[-1] >= end_us:
            columns, is_last = _rows(columns, 0, t.searchsorted(end_us)), True
        if len(t) and start_us is not None and t[0] < start_us:
            columns = _rows(columns, t.searchsorted(start_us), None)
        if not len(t := columns[0]):
            if is_last and block.resume is not None:
                break
            continue
        if cursor is None:
            cursor = int(t[0]) if stored[0] is None else min(stored[0], int(t[0]))
        if pending:
            pending_us = int(pending[0][0][0])
            same = t.searchsorted(pending_us, "right")
            pending.append(_rows(columns, 0, same))
            columns = _rows(columns, same, None)
            if len(columns[0]):
                yield _chunk(_joined(pending), sensor, cursor, pending_us + 1)
                cursor, pending = pending_us + 1, []
        if not pending and is_last:
            last = columns
        elif not pending:
            latest_us = int(t[-1])
            first_latest = columns[0].searchsorted(latest_us)
            if first_latest:
                yield _chunk(_rows(columns, 0, first_latest), sensor, cursor, latest_us)
                cursor = latest_us
            pending = [_rows(columns, first_latest, None)]
        if is_last and block.resume is not None:
            break
    last = last or (_joined(pending) if pending else list(empty_columns(0)))
    if cursor is None:
        cursor = stored[0] or 0
        cursor = cursor if end_us is None else min(cursor, end_us)
    if end_us is None:
        end_us = int(last[0][-1]) + 1 if len(last[0]) else cursor
        end_us = end_us if stored[1] is None else max(stored[1], end_us)
    yield _chunk(last, sensor, cursor, end_us)


def column_batches(clip: Clip, rows: int) -> Iterator[Columns]:
    """Views of the clip's columns, with 1 to `rows` events each."""
    for chunk in clip.chunks():
        for first in range(0, len(chunk), rows):
            part = slice(first, first + rows)
            yield chunk.t[part], chunk.x[part], chunk.y[part], chunk.p[part]


def _rows(
    columns: list[np.ndarray], first: SupportsIndex, end: SupportsIndex | None
) -> list[np.ndarray]:
    return [column[first:end] for column in columns]


def _joined(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _chunk(columns: list[np.ndarray], sensor: Sensor, start_us: int, end_us: int) -> Events:
    t, x, y, p = columns
    return Events.trusted(t, x, y, p, sensor, start_us, end_us)
