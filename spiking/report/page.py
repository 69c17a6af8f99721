"""A page of sections, each a list of blocks. All text is escaped, and every image is embedded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from spiking.errors import SpikingError
from spiking.utils.files import PathLike, write_text
from spiking.utils.formatting import Table

HTML_SUFFIXES = (".html", ".htm")


@dataclass(frozen=True)
class Figure:
    """An image with a caption. Consecutive figures share a row on a wide screen.

    Parameters
    ----------
    source : str
        The image as a data URI.
    caption : str
    wide : bool
        Whether the figure takes a whole row.
    name : str
        The name of its PDF and SVG files. By default, the caption's first words.
    canvas : matplotlib.figure.Figure, optional
        What it was drawn from. Without it there are no such files.
    """

    source: str
    caption: str
    wide: bool = False
    name: str = ""
    canvas: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Mosaic:
    """Thumbnails grouped by class.

    Parameters
    ----------
    samples : mapping of str to sequence of str
        Each class name, and its images as data URIs.
    caption : str
    name : str
        As for `Figure`.
    """

    samples: Mapping[str, Sequence[str]]
    caption: str
    name: str = ""


@dataclass(frozen=True)
class Facts:
    """A definition list.

    Parameters
    ----------
    values : mapping
        Each term and its value.
    """

    values: Mapping[str, Any]


@dataclass(frozen=True)
class Folded:
    """A collapsed group of blocks.

    Parameters
    ----------
    summary : str
        The text to click on.
    blocks : sequence of blocks
        What is shown when it is expanded.
    """

    summary: str
    blocks: Sequence["Block"]


# A string is a paragraph. None and the empty string are left out.
Block = str | Table | Figure | Mosaic | Facts | Folded | None


@dataclass
class Page:
    """A self-contained HTML page.

    Parameters
    ----------
    title, subtitle : str
    notices : sequence of str
        Warnings, highlighted above the first section.

    Examples
    --------
    >>> Page("Low light").section("Accuracy", Table(["Day"], [["91%"]])).write("light.html")
    """

    title: str
    subtitle: str = ""
    notices: Sequence[str] = ()
    sections: list[tuple[str, Sequence[Block]]] = field(default_factory=list)

    def section(self, title: str, *blocks: Block) -> Self:
        """Add a section unless it is empty, and return the page.

        A block is a paragraph of text, a `Table`, `Figure`, `Mosaic`, `Facts` or `Folded`.
        """
        if any(blocks):
            self.sections.append((title, blocks))
        return self

    def html(self) -> str:
        """Render the page as one HTML document."""
        from jinja2 import Environment, PackageLoader, StrictUndefined

        templates = Environment(
            loader=PackageLoader("spiking.report", "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return templates.get_template("page.html").render(page=self, by_kind=_by_kind)

    def write(self, path: PathLike) -> Path:
        """Write the page to an .html file, and return its path."""
        path = Path(path)
        if path.suffix.lower() not in HTML_SUFFIXES and (path.suffix or path.exists()):
            raise SpikingError(f"A report is HTML, so it cannot be {path}. Give an .html file.")
        write_text(path, self.html())
        return path


def _by_kind(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    neighbours = groupby(filter(None, blocks), lambda block: type(block).__name__)
    return [(kind, list(alike)) for kind, alike in neighbours]
