"""Networks to and from other libraries and NIR, and other people's networks as models."""

from spiking.interop.imported import ImportedNetwork, as_model
from spiking.interop.nir import from_nir, to_nir, write_nir
from spiking.interop.norse import from_norse, to_norse
from spiking.interop.onnx import to_onnx
from spiking.interop.sinabs import from_sinabs, to_sinabs
from spiking.interop.snntorch import from_snntorch, to_snntorch
from spiking.interop.spikingjelly import from_spikingjelly
from spiking.interop.wrapped import WrappedModule

__all__ = [
    "ImportedNetwork",
    "WrappedModule",
    "as_model",
    "from_nir",
    "from_norse",
    "from_sinabs",
    "from_snntorch",
    "from_spikingjelly",
    "to_nir",
    "to_norse",
    "to_onnx",
    "to_sinabs",
    "to_snntorch",
    "write_nir",
]
