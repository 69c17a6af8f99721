"""Augmentation for the tempotrons, whose every weight belongs to one place in the picture."""

import numpy as np

from spiking.models.sfnn.coding import Patterns


def moved(
    patterns: Patterns,
    cells: tuple[int, int],
    shift: float,
    zoom: float,
    random: np.random.Generator,
) -> Patterns:
    """Each pattern shifted and zoomed at random, on maps of `(row, column)` cells."""
    lengths, sides = np.diff(patterns.offsets), np.array(cells)[:, None]
    scale, down, across = np.repeat(random.uniform(-1, 1, (3, len(lengths))), lengths, axis=1)
    maps, places = np.divmod(patterns.addresses, cells[0] * cells[1])
    from_centre = np.stack(np.divmod(places, cells[1])) + 0.5 - sides / 2
    offsets = (0.5 + shift * np.stack([down, across])) * sides
    rows, columns = targets = np.floor(from_centre * np.exp(zoom * scale) + offsets).astype(
        np.int32
    )
    inside = ((targets >= 0) & (targets < sides)).all(0)
    addresses = (maps * cells[0] + rows) * cells[1] + columns
    kept_before = np.concatenate([[0], inside.cumsum()])
    return Patterns(addresses[inside], patterns.times[inside], kept_before[patterns.offsets])
