"""The weights' gradient from binary spikes, four steps at a time.

A neuron that fires often does so again within a few steps. So its steps are listed as the bits of
one pattern, and its weights' gradient is changed once. A table has a row for each pattern: the
drive's gradient, summed over those steps.
"""

from typing import Any

from spiking.nn.cpu.products import PATTERN_STEPS, Product, gradient_from_patterns
from spiking.nn.cpu.vectors import disable_unrolling, kernel, load, store
from spiking.utils.simd import LANES, splat


@kernel
def _fill_four(rows: Any, pitch: int, base: Any, first: Any, second: Any) -> None:
    store(rows, base)
    store(rows + pitch, base + first)
    store(rows + 2 * pitch, base + second)
    store(rows + 3 * pitch, base + first + second)


@kernel
def gradient_by_patterns(product: Any, table: Any) -> None:
    disable_unrolling()
    pitch = product.pitch
    for step in range(product.first_step & -PATTERN_STEPS, product.steps, PATTERN_STEPS):
        # No pattern has a bit past the last step, so that may stand in for later ones.
        last = min(product.steps - step, PATTERN_STEPS) - 1
        for column in range(0, pitch, LANES):
            rows, first = table + column, product.drive + (step * pitch + column)
            low = load(first), load(first + min(last, 1) * pitch)
            third, fourth = load(first + min(last, 2) * pitch), load(first + last * pitch)
            _fill_four(rows, pitch, splat(0), *low)
            _fill_four(rows + 4 * pitch, pitch, third, *low)
            _fill_four(rows + 8 * pitch, pitch, fourth, *low)
            _fill_four(rows + 12 * pitch, pitch, third + fourth, *low)
        bounds = product.bounds + step // PATTERN_STEPS * product.bounds_pitch
        fields: Any = table, *product[1:6], bounds, *product[7:]
        gradient_from_patterns(Product(*fields))
