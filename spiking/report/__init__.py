"""Self-contained HTML pages: the report of a comparison, and blocks for building others."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spiking.report.page import Facts, Figure, Folded, Mosaic, Page
from spiking.utils.formatting import Table

if TYPE_CHECKING:
    from spiking.report.comparison import write_report

__all__ = ["Facts", "Figure", "Folded", "Mosaic", "Page", "Table", "write_report"]


def __getattr__(name: str) -> Any:
    # The import is lazy, so that printing a table does not load Matplotlib.
    if name != "write_report":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.comparison").write_report
