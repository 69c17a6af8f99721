"""How a table codes polarity, and whether it counts pixels from 0 or from 1."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.io.decoder import Block, Columns, DamagedFile, Position

# The values of OFF and ON. 255 is ON in an image, and OFF where -1 was cast to a byte.
POLARITY_CODES = ((0, 1), (-1, 1), (1, 2), (0, 255), (255, 1))
_CAMERA_SIZES = {(34, 34), (128, 128), (240, 180), (304, 240), (346, 260), (640, 480), (1280, 720)}
# Among fewer events, row and column 0 may be empty by chance.
_MIN_EVENTS_FOR_ORIGIN = 1000
# Where -1 is rarer than this among 0 and 1, it is an error and not a third polarity.
_MIN_SIGNED_FRACTION = 0.01


class Coding(NamedTuple):
    off: int = 0
    on: int = 1
    origin: int = 0

    def block(self, columns: Columns, resume: Position | None) -> Block:
        """Convert stored columns. Among -1 and +1, a 0 marks a CeleX's grey-level readout."""
        t, x, y, stored = columns
        is_on = stored == self.on
        if self.origin:
            x, y = x - self.origin, y - self.origin
        others = len(t) - np.count_nonzero(is_on) - np.count_nonzero(stored == self.off)
        if not others:
            return Block(t, x, y, is_on.view(np.int8), resume)
        if self.off != -1 or others != np.count_nonzero(stored == 0):
            raise _unknown_coding({self.off, self.on, *np.unique(stored)[:5].tolist()})
        keep, skipped = stored != 0, {"events with polarity 0, neither ON nor OFF": int(others)}
        return Block(t[keep], x[keep], y[keep], is_on[keep].view(np.int8), resume, skipped)


def usual_coding(sample: np.ndarray) -> Coding | None:
    """Return the coding if these polarities settle it, which saves a pass over the table."""
    values = set(np.unique(sample).tolist())
    return next((Coding(*codes) for codes in POLARITY_CODES[:2] if values == set(codes)), None)


def count_values(polarities: np.ndarray) -> Counter[float]:
    """Count the first four values, which are already more than any coding has."""
    values, counts = np.unique(polarities, return_counts=True)
    return Counter(dict(zip(values[:4].tolist(), counts[:4].tolist(), strict=True)))


def polarity_coding(counts: Counter[float]) -> Coding:
    for codes in POLARITY_CODES:
        if counts.keys() <= set(codes):
            return Coding(*codes)
    rarer, commoner = sorted([counts[-1], counts[1]])
    if counts.keys() != {-1, 0, 1} or rarer < _MIN_SIGNED_FRACTION * commoner:
        raise _unknown_coding(counts)
    return Coding(-1, 1)


def infer_coding(
    blocks: Iterable[Columns], size: tuple[int, int] | None = None, is_one_based: bool = False
) -> Coding:
    """Infer the coding from a pass over the table's stored columns.

    Pixels count from 1 only if none is 0 and there is other evidence: `is_one_based`, MATLAB's
    polarities 1 and 2, or coordinates that end exactly at the size of the sensor.
    """
    counts: Counter[float] = Counter()
    lowest, right, bottom = 2, 0, 0
    with suppress(DamagedFile):  # Reading meets the damage again, and reports it.
        for _, x, y, p in blocks:
            if len(p):
                counts += count_values(p)
                lowest = min(lowest, int(x.min()), int(y.min()))
                right, bottom = max(right, int(x.max())), max(bottom, int(y.max()))
            if len(counts) > 3:
                break
    coding = polarity_coding(counts)
    is_matlab = coding.on == 2 and lowest == 1 and counts.total() >= _MIN_EVENTS_FOR_ORIGIN
    ends_at_size = (
        right == size[0] or bottom == size[1] if size else (right, bottom) in _CAMERA_SIZES
    )
    origin = lowest > 0 and (is_one_based or is_matlab or ends_at_size)
    return coding._replace(origin=int(origin))


def _unknown_coding(values: Iterable[float]) -> SpikingError:
    return SpikingError(
        f"Polarity must be 0/1, -1/+1, 1/2, 0/255 or boolean, not {sorted(values)[:5]}. "
        "Check the order of the columns (--columns)."
    )
