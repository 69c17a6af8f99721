"""Identifying the columns of a table, and the unit of its times."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.events import MAX_SENSOR_SIDE, polarities
from spiking.io.decoder import ReadOptions

# Without names, only these orders are in use. In all of them x comes before y.
_USUAL_ORDERS = ("txyp", "xypt", "xytp", "tpxy")
_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "us|usecs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
}
_NAMES = {
    "t": re.compile(rf"(?:timestamps?|times?|ts|t)(?:in)?({'|'.join(_UNITS.values())})?"),
    "x": re.compile(
        r"(?:addr|pos|pixel|coord)?xs?(?:addr|pos|position|coord|coordinate|px)?|col|column"
    ),
    "y": re.compile(r"(?:addr|pos|pixel|coord)?ys?(?:addr|pos|position|coord|coordinate|px)?|row"),
    "p": re.compile(r"ps?|pol|polarity|polarities|on|sign"),
}
SPREADSHEET_ERROR = re.compile(r"#[A-Z0]+[/!?]")
ASK_FOR_UNIT = "Give it with --time-unit s, ms, us or ns (time_unit=)."
ASK_FOR_ORDER = "Give it with --columns, such as t,x,y,p (columns=), with _ for any other column."


class Layout(NamedTuple):
    """The indices of t, x, y and p among the columns, and the unit of t if anything states it."""

    indices: tuple[int, ...]
    unit: str | None = None


def named_layout(names: Sequence[str]) -> Layout | None:
    """Return the layout, if the headings name each of t, x, y and p exactly once."""
    return _named_layout(tuple(names))


@lru_cache(maxsize=64)  # The files of a data set share their headings.
def _named_layout(names: tuple[str, ...]) -> Layout | None:
    found: dict[str, list[int]] = {role: [] for role in _NAMES}
    unit = None
    for index, name in enumerate(names):
        spelled = re.sub("[µμ]", "u", name.lower()).partition("@")[0]
        spelled = re.sub(r"[\W_]s\W*$", "sec", spelled.strip())  # "t_s" has a unit, "ts" has none
        for role, pattern in _NAMES.items():
            if match := pattern.fullmatch(re.sub(r"[\W_]", "", spelled)):
                found[role].append(index)
                if role == "t" and match[1]:
                    unit = next(u for u, words in _UNITS.items() if re.fullmatch(words, match[1]))
    if any(len(indices) != 1 for indices in found.values()):
        return None
    return Layout(tuple(indices[0] for indices in found.values()), unit)


def find_layout(
    names: Sequence[str] | None, sample: Sequence[np.ndarray], options: ReadOptions
) -> Layout:
    """Take the layout from the options, the headings, or the one usual order that fits."""
    named = None if names is None else named_layout(names)
    if options.columns is not None:
        given = re.split(r"[,\s]+", options.columns.strip())
        given = list(given[0]) if len(given) == 1 else given
        layout = named_layout(given)
        if layout is None or len(given) != len(sample):
            raise SpikingError(
                f"{options.columns!r} is not the order of its {len(sample)} columns. "
                + ASK_FOR_ORDER
            )
        unit = layout.unit or (named.unit if named else None)
        return Layout(layout.indices, options.time_unit or unit)
    if named:
        return Layout(named.indices, options.time_unit or named.unit)
    if names is not None:
        listed = ", ".join(names)[:200]
        raise SpikingError(
            f"Its columns ({listed}) do not say which are t, x, y and p. {ASK_FOR_ORDER}"
        )
    orders = [order for order in _USUAL_ORDERS if _fits(order, sample, options.sort)]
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
    return Layout(tuple(map(orders[0].index, "txyp")), options.time_unit)


def _fits(order: str, sample: Sequence[np.ndarray], any_time_order: bool) -> bool:
    if len(sample) != len(order):
        return False
    t, x, y, p = (sample[order.index(role)].astype(float) for role in "txyp")
    pixels = np.concatenate([x, y])
    return bool(
        (any_time_order or (np.diff(t) >= 0).all())
        and np.isin(p, (-1, 0, 1)).all()
        and ((pixels >= 0) & (pixels < MAX_SENSOR_SIDE) & (pixels == np.rint(pixels))).all()
    )


def table_polarities(p: np.ndarray) -> np.ndarray:
    return polarities(p, " Check the order of the columns (--columns).")


def check_plausible_microseconds(t: np.ndarray) -> None:
    """Times with no unit are taken as microseconds, so refuse Unix time in nanoseconds."""
    if len(t) and abs(float(t[0])) > 1e17:
        raise SpikingError(f"The time {t[0]} is too large for microseconds. {ASK_FOR_UNIT}")
