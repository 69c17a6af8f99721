"""Self-contained HTML pages: the report of a comparison, and blocks for building others."""

from spiking.report.page import Facts, Figure, Folded, Mosaic, Page
from spiking.utils.formatting import Table

__all__ = ["Facts", "Figure", "Folded", "Mosaic", "Page", "Table"]
