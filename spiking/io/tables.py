"""Finding the events among a container's arrays: as separate columns, records or a matrix."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.io.columns import given_columns, named_layout, roles_of
from spiking.io.decoder import NotEvents, ReadOptions, choose_stream

_MAX_COLUMNS = 16
# TD and CD are the change-detection events of an ATIS and of Prophesee's cameras.
_EVENT_NAMES = ("events", "td", "cd")
# An ATIS's exposure measurements have the same fields as its events.
_EXPOSURE_NAMES = ("em", "aps")


class EventTable(NamedTuple):
    """Stored events. `read(rows)` returns a slice of rows as one array for each column.

    `path` names the table within its container, and `members` are the paths of its arrays.
    """

    path: str
    members: list[str]
    names: list[str] | None
    length: int
    read: Callable[[slice], list[np.ndarray]]

    @property
    def leaf(self) -> str:
        return self.path.rpartition("/")[2].lower()

    @property
    def is_planar(self) -> bool:
        """Whether its columns are named t, x, y and p."""
        layout = named_layout(self.names or ())
        return layout is not None and None not in layout.indices


# Each preference narrows the candidates, unless none meets it.
_PREFERENCES: tuple[Callable[[EventTable], bool], ...] = (
    lambda table: table.is_planar or (not table.names and table.leaf in _EVENT_NAMES),
    lambda table: table.path.lower() in ("", *_EVENT_NAMES),
    lambda table: table.leaf in _EVENT_NAMES,
    lambda table: named_layout(table.names or ()) is not None,
)


def find_table(arrays: Mapping[str, Any], options: ReadOptions) -> EventTable:
    """Choose by name, never by order. The arrays need only a shape, a dtype and slicing.

    Their keys are paths, such as "left/events/x".
    """
    tables = list(_candidates(arrays, options))
    if options.stream is None:
        tables = [table for table in tables if table.leaf not in _EXPOSURE_NAMES]
        for preferred in _PREFERENCES if len(tables) > 1 else ():
            tables = list(filter(preferred, tables)) or tables
    if not tables:
        raise NotEvents(
            "It holds no events: arrays or fields named t, x, y and p, or a matrix of four "
            "columns. For fewer columns, give their order with --columns, such as t,x."
        )
    by_path = {table.path or "/": table for table in tables}
    table = by_path[choose_stream(by_path, options.stream)]
    lengths = {member: _length(arrays[member]) for member in table.members}
    if len(set(lengths.values())) > 1:
        raise SpikingError(f"Its columns differ in length, so it is damaged: {lengths}.")
    return table


def _candidates(arrays: Mapping[str, Any], options: ReadOptions) -> Iterator[EventTable]:
    groups: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for path, array in arrays.items():
        if _is_vector(array) and not array.dtype.names:
            group, _, name = path.rpartition("/")
            groups[group][name] = array
    columns = [table for group in groups.items() if (table := _from_vectors(*group))]
    yield from columns
    taken = {member for table in columns for member in table.members}
    for path, array in arrays.items():
        if path not in taken and (table := _from_array(path, array, options)):
            yield table


def _from_vectors(path: str, vectors: dict[str, Any]) -> EventTable | None:
    names = list(vectors)
    layout, roles = named_layout(names), roles_of(names)
    if layout and None not in layout.indices:
        names = [names[index] for index in layout.indices if index is not None]
    elif "t" in roles and {"x", "address"} & set(roles):
        # Any other array as long as the times may be a y by another name, so it is a column too.
        length = _length(vectors[names[roles.index("t")]])
        names = [
            n for n, role in zip(names, roles, strict=True) if role or _length(vectors[n]) == length
        ]
    else:
        return None
    members = [f"{path}/{name}" if path else name for name in names]
    return EventTable(
        path,
        members,
        names,
        _length(vectors[names[0]]),
        lambda rows: [_vector_rows(vectors[name], rows) for name in names],
    )


def _from_array(path: str, array: Any, options: ReadOptions) -> EventTable | None:
    shape, names = array.shape, array.dtype.names
    if names and _is_vector(array):

        def read_fields(rows: slice) -> list[np.ndarray]:
            return list(map(_vector_rows(array, rows).__getitem__, names))

        return EventTable(path, [path], list(names), _length(array), read_fields)
    if len(shape) != 2 or names or array.dtype.kind not in "biuf":
        return None
    widths = (len(given_columns(options)),) if options.columns else (4, 6)
    if shape[0] in widths and shape[1] not in widths:
        return EventTable(
            path, [path], None, shape[1], lambda rows: [array[i, rows] for i in range(shape[0])]
        )
    if shape[1] in widths or 4 <= shape[1] <= _MAX_COLUMNS:
        return EventTable(path, [path], None, shape[0], lambda rows: list(array[rows].T))
    return None


def _is_vector(array: Any) -> bool:
    return len(array.shape) == 1 or (len(array.shape) == 2 and 1 in array.shape)


def _length(vector: Any) -> int:
    return max(vector.shape) * all(vector.shape)


def _vector_rows(array: Any, rows: slice) -> np.ndarray:
    is_row_vector = len(array.shape) == 2 and array.shape[0] == 1
    return array[0, rows] if is_row_vector else array[rows].reshape(-1)
