"""Identifying the columns of a table, and the unit of its times."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.events import MAX_SENSOR_SIDE
from spiking.io.coding import POLARITY_CODES
from spiking.io.decoder import Columns, ReadOptions

# Without names, only these orders are in use. In all of them x comes before y.
_USUAL_ORDERS = ("txyp", "xypt", "xytp", "tpxy")
_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "us|usecs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
}
_NAMES = {
    "t": re.compile(rf"(?:timestamps?|(?:spike)?times?|ts|t)(?:in)?({'|'.join(_UNITS.values())})?"),
    "x": re.compile(
        r"(?:addr|pos|pixel|coord)?xs?(?:addr|pos|position|coord|coordinate|px)?|col|column"
    ),
    "y": re.compile(r"(?:addr|pos|pixel|coord)?ys?(?:addr|pos|position|coord|coordinate|px)?|row"),
    "p": re.compile(r"ps?|pol|polarity|polarities|on|sign"),
    "address": re.compile(
        r"(?:addr|address|addresses|ch|channels?|units?|neurons?)(?:ids?|index)?"
    ),
}
# The heading of the index column that pandas and R write.
_ROW_NUMBERS = ("", "unnamed: 0")
SPREADSHEET_ERROR = re.compile(r"#[A-Z0]+[/!?]")
ASK_FOR_UNIT = "Give it with --time-unit s, ms, us or ns (time_unit=)."
ASK_FOR_ORDER = "Give it with --columns, such as t,x,y,p (columns=), with _ for any other column."


class Layout(NamedTuple):
    """The indices of t, x, y and p among the columns, and the unit of t if anything states it.

    A 1-D sensor has no y, and may have no p.
    """

    indices: tuple[int, int, int | None, int | None]
    unit: str | None = None

    def select(self, columns: Sequence[np.ndarray]) -> Columns:
        """Return t, x, y and p. Without their columns, y is 0 and every event is ON."""
        t, x, y, p = self.indices
        rows = len(columns[t])
        return (
            columns[t],
            columns[x],
            np.zeros(rows, np.int32) if y is None else columns[y],
            np.ones(rows, np.int8) if p is None else columns[p],
        )


def roles_of(names: Sequence[str]) -> list[str | None]:
    """Return what each heading stands for: t, x, y, p, address, or None if it is unknown."""
    return [_parse_heading(name)[0] for name in names]


@lru_cache(maxsize=1024)  # The files of a data set share their headings.
def _parse_heading(name: str) -> tuple[str | None, str | None]:
    """Return the role of a heading, and the time unit in it."""
    spelled = re.sub("[µμ]", "u", name.lower()).partition("@")[0]
    spelled = re.sub(r"[\W_]s\W*$", "sec", spelled.strip())  # "t_s" has a unit, "ts" has none
    for role, pattern in _NAMES.items():
        if match := pattern.fullmatch(re.sub(r"[\W_]", "", spelled)):
            unit = match[1] if role == "t" else None
            return role, unit and next(
                u for u, words in _UNITS.items() if re.fullmatch(words, unit)
            )
    return None, None


def named_layout(names: Sequence[str], is_given: bool = False) -> Layout | None:
    """Return the layout if the headings name t, x, y and p once each, or those of a 1-D sensor.

    An unknown column may be a y by another name, so it rules out a 1-D sensor, unless the user
    gave the names.
    """
    roles = roles_of(names)
    if any(roles.count(role) != 1 for role in "txyp"):
        roles = ["x" if role == "address" else role for role in roles]
        unknown = [name for name, role in zip(names, roles, strict=True) if not role]
        is_numbered = len(unknown) == 1 and names[0].lower() in _ROW_NUMBERS
        is_clear = "y" not in roles and (is_numbered or not unknown)
        is_complete = "t" in roles and "x" in roles and max(map(roles.count, "txyp")) == 1
        if not (is_complete and (is_clear or (is_given and set(unknown) <= {"_"}))):
            return None
    y, p = (roles.index(role) if role in roles else None for role in "yp")
    t = roles.index("t")
    return Layout((t, roles.index("x"), y, p), _parse_heading(names[t])[1])


def given_columns(options: ReadOptions) -> list[str]:
    given = re.split(r"[,\s]+", (options.columns or "").strip())
    return list(given[0]) if len(given) == 1 else given


def find_layout(
    names: Sequence[str] | None, sample: Sequence[np.ndarray], options: ReadOptions
) -> Layout:
    """Take the layout from the options, the headings, or the one usual order that fits."""
    named = None if names is None else named_layout(names)
    if options.columns is not None:
        layout = named_layout(given := given_columns(options), is_given=True)
        if layout is None or len(given) != len(sample):
            raise SpikingError(
                f"{options.columns!r} is not the order of its {len(sample)} columns. "
                + ASK_FOR_ORDER
            )
        unit = layout.unit or (_parse_heading(names[layout.indices[0]])[1] if names else None)
        return Layout(layout.indices, options.time_unit or unit)
    if named and named.indices[2] is None and 0 not in named.indices:
        named = named if (np.diff(sample[0]) > 0).all() else None  # Row numbers, and not a y.
    if named:
        return Layout(named.indices, options.time_unit or named.unit)
    if names is not None:
        listed = ", ".join(names)[:200]
        raise SpikingError(
            f"Its columns ({listed}) do not say which are t, x, y and p. {ASK_FOR_ORDER}"
        )
    for codes in (-1, 0, 1), *POLARITY_CODES[2:]:
        if orders := [
            order for order in _USUAL_ORDERS if _fits(order, sample, codes, options.sort)
        ]:
            break
    if len(orders) != 1:
        reason = (
            f"they fit {' and '.join(','.join(order) for order in orders)} alike"
            if orders
            else "they fit no usual order (times must ascend, or pass --sort)"
        )
        raise SpikingError(
            f"The order of its {len(sample)} columns is unknown: they have no names, and {reason}. "
            + ASK_FOR_ORDER
        )
    t, x, y, p = map(orders[0].index, "txyp")
    return Layout((t, x, y, p), options.time_unit)


def _fits(
    order: str, sample: Sequence[np.ndarray], codes: tuple[int, ...], any_time_order: bool
) -> bool:
    if len(sample) != len(order):
        return False
    t, x, y, p = (sample[order.index(role)].astype(float) for role in "txyp")
    pixels = np.concatenate([x, y])
    return bool(
        (any_time_order or (np.diff(t) >= 0).all())
        and np.isin(p, codes).all()
        and ((pixels >= 0) & (pixels < MAX_SENSOR_SIDE) & (pixels == np.rint(pixels))).all()
    )


def check_plausible_microseconds(t: np.ndarray) -> None:
    """Times with no unit are taken as microseconds, so refuse Unix time in nanoseconds."""
    if len(t) and abs(float(t[0])) > 1e17:
        raise SpikingError(f"The time {t[0]} is too large for microseconds. {ASK_FOR_UNIT}")
