"""Self-contained HTML pages: a comparison's report, and the pieces to build others from."""

from spiking.report.comparison import write_report
from spiking.report.page import Facts, Figure, Folded, Mosaic, Page
from spiking.utils.formatting import Table

__all__ = ["Facts", "Figure", "Folded", "Mosaic", "Page", "Table", "write_report"]
