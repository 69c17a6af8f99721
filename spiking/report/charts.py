"""Generic Matplotlib charts in the style of the reports."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import cycle, product
from typing import Any

import matplotlib
import numpy as np
from matplotlib import figure, rcsetup, ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from spiking.report.page import Figure
from spiking.utils.formatting import quantity

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#333333",
    "#882255",
    "#999933",
    "#999999",
)
_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8892a3",
    "axes.axisbelow": True,
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebf0",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # many publishers refuse Type 3 fonts
    "svg.fonttype": "none",  # the browser renders the text, so any alphabet works
    "svg.hashsalt": "spiking",
    "text.parse_math": False,  # a name may hold a $
    "text.usetex": False,
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def chart(
    draw: Callable[[figure.Figure], object],
    caption: str,
    *,
    height: float = 3.0,
    wide: bool = False,
    name: str = "",
) -> Figure:
    """Make a chart with a custom Matplotlib function.

    Parameters
    ----------
    draw : callable
        Draws on the empty `matplotlib.figure.Figure` that it is given.
    caption : str
    height : float
        In inches.
    wide : bool
        Whether the chart takes the full width of the page.
    name : str
        The name of its PDF and SVG files.

    Returns
    -------
    Figure
        A block for `Page.section`.
    """
    with styled():
        canvas = figure.Figure((9.5 if wide else 4.6, height), layout="constrained")
        draw(canvas)
        source = "data:image/svg+xml;base64," + b64encode(rendered(canvas, "svg")).decode()
    return Figure(source, caption, wide, name, canvas)


def rendered(canvas: figure.Figure, suffix: str) -> bytes:
    """An "svg" or "pdf" file with no date in it. Call this within `styled`."""
    undated = {"Date" if suffix == "svg" else "CreationDate": None, "Creator": None}
    canvas.savefig(content := BytesIO(), format=suffix, dpi=150, metadata=undated)
    canvas.set_layout_engine(None)  # laying out takes as long as drawing, and is now done
    return content.getvalue()


def lines(
    series: Mapping[str, tuple[ArrayLike, ArrayLike]],
    x_label: str,
    y_label: str,
    caption: str,
    *,
    shares: bool = False,
    dashed: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None,
    among: Iterable[str] = (),
    name: str = "",
) -> Figure:
    """Make a line chart.

    Parameters
    ----------
    series : mapping of str to (x, y)
        The points of each named line.
    x_label, y_label, caption : str
    shares : bool
        Whether y is a fraction from 0 to 1, shown as a percentage.
    dashed : mapping of str to (x, y), optional
        A second, dashed line for some of the names, such as a paper's results.
    among : iterable of str
        All names on the page, so that each has the same colour in every chart.
    name : str
        The name of its PDF and SVG files.

    Returns
    -------
    Figure
        A block for `Page.section`.
    """

    def draw(canvas: figure.Figure) -> None:
        axes = labelled_axes(canvas, x_label, y_label)
        style_of = styles([*among, *series])
        for key, (x, y) in series.items():
            colour, marker = style_of[key]
            is_short = np.size(x) <= 30
            axes.plot(x, y, color=colour, marker=marker if is_short else "", lw=1 + is_short / 2)
            if dashed and key in dashed:
                axes.plot(*dashed[key], "--", color=colour, lw=1, label="_dashed")
        if all(np.asarray(x).dtype.kind in "iu" for x, _ in series.values()):
            axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        if shares:
            percent_axis(axes).set_ylim(0, 1.03)
        else:
            axes.yaxis.set_major_formatter(lambda value, _: quantity(value))
        solid = [line for line in axes.lines if line.get_label() != "_dashed"]
        legend(canvas, solid, list(series))

    return chart(draw, caption, height=2.8 + legend_height(list(series)), name=name)


def bars(
    categories: Sequence[str],
    series: Mapping[str, ArrayLike],
    label: str,
    caption: str,
    *,
    shares: bool = False,
    name: str = "",
) -> Figure:
    """Make a grouped horizontal bar chart.

    Parameters
    ----------
    categories : sequence of str
    series : mapping of str to array of shape (categories,)
        The values of each named series. NaN leaves a gap.
    label, caption : str
        The axis label and the caption.
    shares : bool
        Whether the values are fractions, shown as percentages.
    name : str
        The name of its PDF and SVG files.

    Returns
    -------
    Figure
        A block for `Page.section`.
    """

    def draw(canvas: figure.Figure) -> None:
        axes = labelled_axes(canvas, label, "")
        thickness = 0.8 / len(series)
        positions = np.arange(len(categories))
        for number, values in enumerate(series.values()):
            axes.barh(positions - 0.4 + number * thickness, values, thickness, align="edge")
        axes.set_yticks(positions, map(shortened, categories))
        axes.set_ylim(len(categories) - 0.5, -0.5)
        axes.grid(False, axis="y")
        axes.xaxis.set_major_formatter(
            ticker.PercentFormatter(1) if shares else lambda value, _: quantity(value)
        )
        if len(series) > 1:
            legend(canvas, axes.containers, list(series))

    height = 0.8 + len(categories) * (0.14 + 0.1 * len(series)) + legend_height(list(series))
    return chart(draw, caption, height=height, name=name)


def labelled_axes(canvas: figure.Figure, x_label: str, y_label: str) -> Axes:
    axes = canvas.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(True)
    return axes


def percent_axis(axes: Axes) -> Axes:
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return axes


def log_scale(axes: Axes, side: str, unit: str = "") -> None:
    """Make the "x" or "y" axis logarithmic, with labels such as 10 µJ."""
    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    axis.set_major_formatter(lambda value, _: quantity(value, unit))
    axis.set_minor_formatter(ticker.NullFormatter())


def styles(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """A colour and a marker for each name."""
    choices = cycle((colour, marker) for marker, colour in product("os^Dv", COLOURS))
    return dict(zip(dict.fromkeys(names), choices, strict=False))


def legend(canvas: figure.Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    labels = [shortened(name, 56) for name in names]
    columns = _legend_columns(names)
    canvas.legend(handles, labels, loc="outside upper left", ncols=columns, columnspacing=1.2)


def legend_height(names: Sequence[str]) -> float:
    return 0.17 * -(-len(names) // _legend_columns(names))


def shortened(name: str, length: int = 22) -> str:
    """Elide the middle of a long name, since similar names usually differ at an end."""
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def _legend_columns(names: Sequence[str]) -> int:
    return max(64 // (max(map(len, names), default=0) + 7), 1)
