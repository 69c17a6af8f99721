"""Offsets into the kernel's buffers."""

from spiking.errors import SpikingError
from spiking.utils.simd import LANES


def padded(channels: int) -> int:
    return -(-channels // LANES) * LANES


class Allocator:
    """Allocates vector-aligned offsets in one buffer."""

    size = 0

    def take(self, floats: int) -> int:
        start, self.size = self.size, self.size + padded(floats)
        return start


def check_size(floats: int) -> None:
    if floats >= 2**31:
        raise SpikingError(
            "A layer has over 2^31 weights or values for a sample, or over 2^24 steps. Run fewer "
            "steps at a time and pass the state on, or run within `spiking.nn.plain_torch()`."
        )
