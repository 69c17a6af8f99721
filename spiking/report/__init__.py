"""Self-contained HTML pages: a comparison's report, and the pieces to build others from."""

from spiking.evaluate.tables import Table
from spiking.report.comparison import write_report
from spiking.report.page import Facts, Figure, Folded, Mosaic, Page

__all__ = ["Facts", "Figure", "Folded", "Mosaic", "Page", "Table", "write_report"]
