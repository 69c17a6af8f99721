"""From a torch module to a network that the CPU kernel runs without torch."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from spiking.nn.backends import needs_torch_synapses
from spiking.nn.conversion import INACTIVE_IN_EVALUATION, as_array, leaves
from spiking.nn.delays import Delay
from spiking.nn.fusion import Chain, chain_from, flattens_whole_step
from spiking.nn.overrides import is_fusable
from spiking.nn.runtime import Arrays, FrozenNeurons, FrozenStage, KernelNetwork, Section
from spiking.nn.stage import Stage


@torch.no_grad()
def frozen(module: nn.Module, input_shape: tuple[int, ...]) -> KernelNetwork | None:
    """The module as it is when evaluating, or None if a layer has no place in the kernel."""
    module = deepcopy(module).cpu().eval()
    layers = [layer for _, layer in leaves(module) if not isinstance(layer, INACTIVE_IN_EVALUATION)]
    layer_names = {layer: name for name, layer in module.named_modules()}
    arrays: Arrays = {}

    def stored(tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        arrays[name := str(len(arrays))] = as_array(tensor)
        return name

    sections, position, has_pixels = [], 0, len(input_shape) == 3
    while position < len(layers):
        layer, chain = layers[position], chain_from(layers, position, has_pixels)
        if _runs_in_kernel(chain):
            pairs = zip(chain.stages, chain.neurons, strict=True)
            stages = [_frozen(one, layer_names.get(own, ""), stored) for one, own in pairs]
            sections.append(Section(tuple(stages)))
            has_pixels &= all(one.weight is None or one.weight.ndim == 4 for one in chain.stages)
        elif is_fusable(layer) and isinstance(layer, Delay):
            sections.append(Section(delays=layer.steps))
        elif is_fusable(layer) and flattens_whole_step(layer):
            sections.append(Section())
            has_pixels = False
        else:
            return None
        position = max(chain.end, position + 1)
    return KernelNetwork(sections, arrays)


def _frozen(stage: Stage, name: str, stored: Callable[[Tensor | None], Any]) -> FrozenStage:
    stage, neurons = stage if stage.norm is None else stage.without_norm(), None
    if (dynamics := stage.dynamics) and (program := dynamics.program):
        constants = tuple(map(stored, dynamics.constants))
        neurons = FrozenNeurons(name, *program.graph, program.kind, constants, dynamics.scalars)
    biases = [one for one in (stage.bias, stage.feedback_bias) if one is not None]
    bias = torch.stack(biases).sum(0) if biases else None
    return FrozenStage(
        weight=stored(stage.weight),
        feedback=stored(stage.feedback),
        bias=stored(bias),
        stride=stage.stride,
        padding=stage.padding,
        pool=stage.pool,
        pool_scale=stage.pool_scale,
        source=stage.source,
        shortcut=stage.shortcut,
        neurons=neurons,
    )


def _runs_in_kernel(chain: Chain) -> bool:
    return bool(chain.stages) and all(
        not (stage.dynamics and stage.dynamics.program is None)
        and not needs_torch_synapses(0, stage.weight is not None, stage.norm)
        for stage in chain.stages
    )
