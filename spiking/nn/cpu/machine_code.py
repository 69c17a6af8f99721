"""Compiling one LLVM function for the processor that Numba targets."""

from functools import cache
from typing import Any

from llvmlite import binding
from numba import config

from spiking.nn.cpu.vectors import CPU_FEATURES


class MachineCode:
    """A compiled function, whose `address` is valid for as long as this object lives."""

    def __init__(self, function: Any) -> None:
        name = config.CPU_NAME or binding.get_host_cpu_name()  # type: ignore[attr-defined]
        machine = _target().create_target_machine(name, CPU_FEATURES, jit=True)
        # A context of its own, since another thread may be compiling in the shared one.
        module = binding.parse_assembly(str(function.module), binding.create_context())
        self._engine = binding.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(function.name)


@cache
def _target() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple())
