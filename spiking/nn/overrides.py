"""Noticing code that a user has attached to a layer, which fusing it would bypass."""

from functools import lru_cache

from torch import nn
from torch.nn.modules import module as torch_module

_TORCH_KINDS = nn.Conv2d, nn.Linear, nn.Flatten, nn.AvgPool2d, nn.BatchNorm1d, nn.BatchNorm2d
_TORCH_CLASSES = {b for kind in (*_TORCH_KINDS, nn.Sequential, nn.Identity) for b in kind.__mro__}
# The methods that a call of one of these layers goes through.
_CALL_PATH = {"__call__", "_call_impl", "forward", "_conv_forward"}


def has_known_forward(layer: nn.Module) -> bool:
    """Whether a call runs only torch's code or ours, with no override in class or instance."""
    kind: type = type(layer)
    return not _overrides_call(kind) and vars(layer).keys().isdisjoint(_CALL_PATH)


def is_fusable(layer: nn.Module) -> bool:
    """Fusion bypasses `__call__`, and so any hooks. torch has no public way to list those."""
    return has_known_forward(layer) and not (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


@lru_cache(maxsize=256)
def _overrides_call(kind: type) -> bool:
    others = set(kind.__mro__) - _TORCH_CLASSES
    foreign = (base for base in others if not base.__module__.startswith("spiking.nn."))
    return any(_CALL_PATH & vars(base).keys() for base in foreign)
