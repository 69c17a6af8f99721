"""A page of sections, each a list of blocks. All text is escaped, and every image is embedded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from spiking.utils.files import PathLike, write_text
from spiking.utils.formatting import Table


@dataclass(frozen=True)
class Figure:
    """An image as a `data:` address. Neighbours share a row on a wide screen, unless `wide`."""

    source: str
    caption: str
    wide: bool = False


@dataclass(frozen=True)
class Mosaic:
    """Small images, as `data:` addresses, under the name of their class."""

    samples: Mapping[str, Sequence[str]]
    caption: str


@dataclass(frozen=True)
class Facts:
    """Terms, each with its value."""

    values: Mapping[str, Any]


@dataclass(frozen=True)
class Folded:
    """Blocks that a reader opens by clicking on `summary`."""

    summary: str
    blocks: Sequence["Block"]


# A string is a paragraph. None and the empty string are left out.
Block = str | Table | Figure | Mosaic | Facts | Folded | None


@dataclass
class Page:
    """`notices` stand out above the first section, for what a reader must not miss."""

    title: str
    subtitle: str = ""
    notices: Sequence[str] = ()
    sections: list[tuple[str, Sequence[Block]]] = field(default_factory=list)

    def section(self, title: str, *blocks: Block) -> Self:
        """Add a section, unless it would be empty."""
        if any(blocks):
            self.sections.append((title, blocks))
        return self

    def html(self) -> str:
        templates = Environment(
            loader=PackageLoader("spiking.report", "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return templates.get_template("page.html").render(page=self, by_kind=_by_kind)

    def write(self, path: PathLike) -> Path:
        write_text(path, self.html())
        return Path(path)


def _by_kind(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    neighbours = groupby(filter(None, blocks), lambda block: type(block).__name__)
    return [(kind, list(alike)) for kind, alike in neighbours]
