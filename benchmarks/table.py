"""The benchmark page's table, and the figures from which a section makes its rows.

A section is a module with `FEATURES: dict[str, Feature]`. The page is the only store of figures.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, get_args

Size = Literal["small", "usual", "tenfold", "real"]


class Figure(NamedTuple):
    """One cell. A feature's figures with the same `work` make a row.

    `times` has seconds for "ours" and for any peers, as `race` gives them, and `megabytes` is our
    peak memory. A "tenfold" input is ten times the "usual" one.
    """

    work: str
    size: Size
    times: Mapping[str, float]
    megabytes: float | None = None


# A benchmark takes the folder of real recordings, or None.
Feature = Callable[[Path | None], Iterator[Figure]]
# The lines of the table, by section and feature.
Rows = dict[str, dict[str, list[str]]]

PAGE = Path(__file__).parents[1] / "docs/benchmarks/README.md"
SECTIONS = (
    "headline",
    "start-up",
    "readers",
    "writers",
    "encoders",
    "filters",
    "large",
    "stages",
    "models",
    "training",
    "neurons",
    "commands",
    "loihi",
    "live",
)
HEADER = (
    "| Feature | Work | Fastest peer | Small | Usual | Tenfold | Real | Peak MB |\n"
    "|---|---|---|--:|--:|--:|--:|--:|\n"
)
# Ten times the input may cost this many times more before it is flagged. Memory comes in pages of
# up to 2 MB, so less than that says nothing.
_MAX_GROWTH, _MIN_MEGABYTES = 15, 2


def lines_for(feature: str, figures: Iterable[Figure]) -> list[str]:
    rows: dict[str, dict[Size, Figure]] = {}
    for figure in figures:
        rows.setdefault(figure.work, {})[figure.size] = figure
    return [_line(feature, work, cells) for work, cells in rows.items()]


def read_rows(page: Path = PAGE) -> Rows:
    rows: Rows = {section: {} for section in SECTIONS}
    for line in _parts(page)[1].splitlines():
        name = line.split("|")[1].strip()
        if name.startswith("**"):
            features = rows[name.strip("*")]
        else:
            features.setdefault(name.strip("`"), []).append(line)
    return rows


def replace_rows(
    section: str, feature: str, lines: list[str], order: Iterable[str], page: Path = PAGE
) -> None:
    """Other features keep their rows, unless they are no longer among the section's `order`."""
    rows = read_rows(page)
    known = rows[section] | {feature: lines}
    rows[section] = {name: known[name] for name in order if name in known}
    table = "".join(
        f"{line}\n"
        for title, features in rows.items()
        if features
        for lines in ([f"| **{title}** |{' |' * 7}"], *features.values())
        for line in lines
    )
    before, _, after = _parts(page)
    page.write_text(f"{before}{HEADER}{table}\n{after}", encoding="utf-8")


def _parts(page: Path) -> tuple[str, str, str]:
    """The text before the table, its rows, and the text after the blank line that ends it."""
    before, rest = page.read_text(encoding="utf-8").split(HEADER)
    table, _, after = f"\n{rest}".partition("\n\n")
    return before, table.strip(), after


def _line(feature: str, work: str, cells: Mapping[Size, Figure]) -> str:
    figures = [cells.get(size) for size in get_args(Size)]
    peers = [peer for one in figures if one and (peer := _fastest_peer(one))]
    named = "; ".join(peers if len(set(peers)) > 1 else peers[:1]) or "none"
    times = [_times(one) if one else "" for one in figures]
    peaks = [one.megabytes for one in figures if one and one.megabytes is not None]
    memory = " / ".join(f"{peak:,.0f}" for peak in peaks)
    if "usual" in cells and "tenfold" in cells:
        usual, tenfold = cells["usual"], cells["tenfold"]
        times[2] += _flag(usual.times["ours"], tenfold.times["ours"])
        memory += _flag(max(usual.megabytes or 0, _MIN_MEGABYTES), tenfold.megabytes or 0)
    return f"| {' | '.join([f'`{feature}`', work, named, *times, memory])} |"


def _fastest_peer(figure: Figure) -> str | None:
    return min(figure.times.keys() - {"ours"}, key=figure.times.__getitem__, default=None)


def _times(figure: Figure) -> str:
    ours, peer = figure.times["ours"], _fastest_peer(figure)
    if peer is None:
        return _milliseconds(ours)
    ratio = figure.times[peer] / ours
    shown = f"{ratio:.1f}×" if ratio < 10 else f"{ratio:,.0f}×"
    return f"{_milliseconds(ours)} : {_milliseconds(figure.times[peer])} **{shown}**"


def _milliseconds(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.3g}'):,g}"


def _flag(usual: float, tenfold: float) -> str:
    return f" ▲{tenfold / usual:.0f}" if tenfold > _MAX_GROWTH * usual else ""
