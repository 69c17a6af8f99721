"""The tables of estimated energy: by hardware profile, and by layer."""

from collections.abc import Mapping

from spiking.energy import FLOAT_BITS, HARDWARE
from spiking.evaluate.records import ModelResult
from spiking.utils.formatting import Table, quantity


def hardware_table(models: Mapping[str, ModelResult]) -> Table | None:
    rows = [
        [name, *(quantity(model.energy_by_hardware.get(one), "J") for one in HARDWARE)]
        for name, model in models.items()
        if model.layers
    ]
    caption = "Estimated energy per clip: the same counted work, at each profile's prices."
    return Table(["Model", *HARDWARE], rows, caption) if rows else None


def layer_table(name: str, model: ModelResult, hardware: str) -> Table | None:
    if not model.layers or model.energy_by_hardware.get(hardware) is None:
        return None
    rows = [
        [
            layer,
            *map(quantity, (work.accumulates, work.multiply_accumulates, work.neuron_updates)),
            " × ".join(map(_width, (work.input_bits, work.weight_bits))),
            *(quantity(joules, "J") for joules in HARDWARE[hardware].price(work)),
        ]
        for layer, work in model.layers.items()
    ]
    header = ["Layer", "ACs", "MACs", "Updates", "Bits", "Synapses", "Neurons", "Traffic"]
    caption = (
        f"{name}: work and energy per clip on {hardware}. Bits are the input's × the weight's."
    )
    return Table(header, rows, caption)


def _width(bits: float) -> str:
    return "float" if bits >= FLOAT_BITS else f"{bits:.0f}"
