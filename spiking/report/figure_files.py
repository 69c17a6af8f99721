"""A page's figures as PDF and SVG files, for a paper."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from spiking.evaluate.results import FIGURES, REPORT
from spiking.report import charts
from spiking.report.grids import Grid
from spiking.report.page import Block, Figure, Folded, Mosaic, Page
from spiking.utils.files import PathLike, file_name, replace_files

_NAMING_WORDS = 5


def write_with_figures(page: Page, path: PathLike) -> Path:
    """Write the page, and beside it `figures/`, or `NAME-figures/` for a page of another name."""
    written = page.write(path)
    folder = FIGURES if written.name == REPORT else f"{written.stem}-{FIGURES}"
    replace_files(written.with_name(folder), figure_files(page))
    return written


def figure_files(page: Page) -> dict[str, bytes]:
    """The contents of each file, by its name."""
    files: dict[str, bytes] = {}
    for block in _pictures([block for _, blocks in page.sections for block in blocks]):
        words = block.name or " ".join(re.findall(r"\w+", block.caption)[:_NAMING_WORDS])
        wanted = file_name(words.lower().replace(" ", "-"))
        stems = (wanted + f"-{number}" * (number > 1) for number in count(1))
        stem = next(one for one in stems if f"{one}.pdf" not in files)
        files |= {f"{stem}.{suffix}": content for suffix, content in _contents(block).items()}
    return files


def _pictures(blocks: Sequence[Block]) -> Iterator[Figure | Mosaic]:
    for block in blocks:
        if isinstance(block, Folded):
            yield from _pictures(block.blocks)
        elif isinstance(block, Figure | Mosaic):
            yield block


def _contents(block: Figure | Mosaic) -> dict[str, bytes]:
    with charts.styled():
        if isinstance(block, Mosaic):
            canvas = Grid.of_samples(block.samples).draw()
            return {suffix: charts.rendered(canvas, suffix) for suffix in ("svg", "pdf")}
        if block.canvas is None:
            return {}
        svg = b64decode(block.source.partition(",")[2])
        return {"svg": svg, "pdf": charts.rendered(block.canvas, "pdf")}
