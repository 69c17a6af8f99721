"""Running a torch module from another library: recognising its layers and resetting its state."""

from copy import deepcopy
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils._pytree import tree_leaves, tree_map

from spiking.nn import Layer

Layout = Literal["step", "time_first", "batch_first", "stacked"]

# Other libraries' classes are known by name, so that none of them has to be imported.
_NORSE_NEURONS = {"norse.SNN", "norse.SNNCell", "norse.SNNRecurrent", "norse.SNNRecurrentCell"}
_FIRING = _NORSE_NEURONS | {
    "norse.CobaLIFCell",
    "snntorch.SpikingNeuron",
    "snntorch.LeakyParallel",
    "spikingjelly.BaseNode",
    "spikingjelly.SimpleBaseNode",
}
_NOT_FIRING = {"norse.LI", "norse.LICell", "norse.LIBoxCell", "spiking.HiddenDelay"}
_TIME_FIRST = {"norse.SNN", "norse.SNNRecurrent", "norse.Lift"}
_TIME_FIRST |= {"snntorch.LeakyParallel", "snntorch.StateLeaky"}
_RESETS = {"snntorch.SpikingNeuron": "reset_mem", "spikingjelly.MemoryModule": "reset"}
_TORCH_BOOKKEEPING = frozenset(vars(nn.Module()))


def class_names(layer: nn.Module) -> set[str]:
    """`package.Class` for each class that the layer is an instance of."""
    return {f"{kind.__module__.split('.')[0]}.{kind.__name__}" for kind in type(layer).__mro__}


def own_class_name(package: str, layer: Any) -> str:
    """The name of the layer's class if `package` defines it, or else nothing."""
    return type(layer).__name__ if type(layer).__module__.startswith(f"{package}.") else ""


def voltage_readout(module: nn.Module) -> nn.Module | None:
    """The last snnTorch neurons, if they never reset: they are there for their voltage."""
    neurons = [
        layer for layer in module.modules() if "snntorch.SpikingNeuron" in class_names(layer)
    ]
    *_, last = module.modules()
    is_readout = neurons and neurons[-1] is last and last.reset_mechanism == "none"
    return last if is_readout else None


def firing_layers(module: nn.Module) -> list[nn.Module]:
    """The layers of snnTorch, Norse and SpikingJelly that give out spikes."""

    def fires(layer: nn.Module) -> bool:
        names = class_names(layer)
        if "snntorch.StateLeaky" in names:
            return bool(layer.output)
        return bool(names & _FIRING and not names & _NOT_FIRING)

    readout = voltage_readout(module)
    return [layer for layer in module.modules() if fires(layer) and layer is not readout]


def default_layout(module: nn.Module) -> Layout:
    """How a module with these layers takes its input, unless it loops over time by itself."""
    for layer in module.modules():
        if isinstance(layer, Layer):
            return "batch_first"
        if class_names(layer) & _TIME_FIRST or getattr(layer, "step_mode", None) == "m":
            return "time_first"
    return "step"


def copy_of(module: nn.Module) -> nn.Module:
    """A deep copy, even of lazy buffers and of state that is still part of an autograd graph."""
    held = tree_leaves([vars(layer) for layer in module.modules()])
    uncopyable: dict[int, Tensor] = {}
    for value in held:
        if isinstance(value, nn.UninitializedBuffer):
            uncopyable[id(value)] = nn.UninitializedBuffer()
        elif isinstance(value, Tensor) and not value.is_leaf:
            uncopyable[id(value)] = value.detach().clone()
    copy = deepcopy(module, uncopyable)
    # Norse keeps neurons from feeding back to themselves with such a hook, which a copy loses.
    for original, copied in zip(module.parameters(), copy.parameters(), strict=True):
        for hook in (original._backward_hooks or {}).values():
            copied.register_hook(hook)
    return copy


class StateReset:
    """Resets a stateful module.

    Its state is whatever changes between making this and `find_state`, while it is evaluating.
    """

    def __init__(self, module: nn.Module) -> None:
        self._resets = [
            getattr(layer, method)
            for layer in module.modules()
            for kind, method in _RESETS.items()
            if kind in class_names(layer) and hasattr(layer, method)
        ]
        self._values: list[tuple[nn.Module, str, Any]] = []
        self._created: list[tuple[nn.Module, str]] = []
        self.restore("cpu")
        self._before = [
            (
                layer,
                {
                    key: (_versions(value), _fresh(value))
                    for key, value in _attributes(layer).items()
                },
            )
            for layer in module.modules()
            if not isinstance(layer, LazyModuleMixin)
        ]

    def find_state(self) -> None:
        for layer, before in self._before:
            for key, value in _attributes(layer).items():
                if key not in before:
                    self._created.append((layer, key))
                elif not _is_same(before[key][0], _versions(value)):
                    self._values.append((layer, key, before[key][1]))
                else:
                    continue
                if key in layer._buffers:
                    layer.register_buffer(key, value, persistent=False)
        self._before = []

    def restore(self, device: Any) -> None:
        for layer, key in self._created:
            if hasattr(layer, key):
                delattr(layer, key)
        for layer, key, value in self._values:
            setattr(layer, key, _fresh(value, device))
        for reset in self._resets:
            reset()


def _attributes(layer: nn.Module) -> dict[str, Any]:
    attributes = {key: value for key, value in vars(layer).items() if key not in _TORCH_BOOKKEEPING}
    return attributes | layer._buffers


def _versions(value: Any) -> list[tuple[Any, int]]:
    """The objects in `value`, with the count that torch keeps of a tensor's changes in place."""
    return [(leaf, leaf._version if isinstance(leaf, Tensor) else 0) for leaf in tree_leaves(value)]


def _is_same(first: list[tuple[Any, int]], second: list[tuple[Any, int]]) -> bool:
    return [(id(leaf), n) for leaf, n in first] == [(id(leaf), n) for leaf, n in second]


def _fresh(value: Any, device: Any = None) -> Any:
    def copied(leaf: Any) -> Any:
        is_state = isinstance(leaf, Tensor) and not isinstance(leaf, nn.Parameter)
        return leaf.detach().to(device, copy=True) if is_state else leaf

    return tree_map(copied, value)
