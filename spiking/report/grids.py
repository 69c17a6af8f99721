"""Grids of titled images, such as the frames of a clip or the samples of each class."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import figure
from PIL import Image

from spiking.analysis.pictures import from_png_uri
from spiking.report import charts


class Grid(NamedTuple):
    """Images in at most so many columns, each `inches` wide."""

    images: Sequence[Image.Image]
    titles: Sequence[str]
    columns: int
    inches: float

    @classmethod
    def of_samples(cls, samples: Mapping[str, Sequence[str]]) -> "Grid":
        """A strip for each name, of its PNG data URIs."""
        most, strips = max(map(len, samples.values())), []
        gap = (0, 0), (0, 1), (0, 0)
        for uris in samples.values():
            pixels = [
                np.pad(np.asarray(from_png_uri(uri)), gap, constant_values=255) for uri in uris
            ]
            blanks = [np.full_like(pixels[0], 255)] * (most - len(pixels))
            strips.append(Image.fromarray(np.hstack(pixels + blanks)))
        columns = max(12 // most, round((len(strips) / most) ** 0.5))
        return cls(strips, list(samples), columns, 0.9 * most)

    def draw(self, heading: str = "") -> figure.Figure:
        """Call this, and save the result, within `charts.styled`."""
        columns = min(self.columns, len(self.images))
        rows = -(-len(self.images) // columns)
        lines = max(title.count("\n") for title in self.titles)
        tallest = min(max(image.height / image.width for image in self.images), 4)
        height = self.inches * tallest + 0.25 + 0.15 * lines
        canvas = figure.Figure(
            (max(columns * self.inches, 5), rows * height + 0.4), layout="constrained"
        )
        canvas.suptitle(charts.shortened(heading, 100))
        for index, (image, title) in enumerate(zip(self.images, self.titles, strict=True), 1):
            axes = canvas.add_subplot(rows, columns, index, anchor="N")
            axes.imshow(image, interpolation="auto")
            parts = (charts.shortened(line, round(14 * self.inches)) for line in title.split("\n"))
            axes.set_title("\n".join(parts), size=8, pad=3)
            axes.set_axis_off()
        return canvas
