"""Building torch modules from a graph of layers, by finding its branches and its loops."""

from collections import Counter, OrderedDict
from typing import Any

from torch import nn

from spiking.errors import SpikingError
from spiking.nn.containers import Recurrent, Residual
from spiking.nn.conversion import build_layer
from spiking.nn.parts import Part, Sum
from spiking.nn.sequential import Sequential

INPUT = ""
_Named = list[tuple[str, nn.Module]]


def assemble(layers: dict[str, Part], inputs: dict[str, tuple[str, ...]]) -> Sequential:
    """Branches become `Residual` layers, and loops `Recurrent` ones. They may nest."""
    assembly = _Assembly(layers, inputs)
    modules = assembly.series(INPUT, next(reversed(layers)))
    for name in layers:
        if assembly.uses[name] != 1:
            raise _refusal(name)
    return Sequential(OrderedDict(modules or [("identity", nn.Identity())]))


class _Assembly:
    def __init__(self, layers: dict[str, Part], inputs: dict[str, tuple[str, ...]]) -> None:
        self._layers, self.uses = layers, Counter[str]()
        self._order = {name: at for at, name in enumerate([INPUT, *layers])}
        # The sources within a step, for the layers that the input reaches within one.
        self._forward: dict[str, list[str]] = {INPUT: []}
        for name, sources in inputs.items():
            if reached := [one for one in sources if one in self._forward]:
                self._forward[name] = reached
        # For the layer at which a loop starts back: where it returns to, and the layers on its way.
        self._loops: dict[str, tuple[str, list[str]]] = {}
        for entry in list(self._forward)[1:]:
            for source in set(inputs[entry]) - set(self._forward[entry]):
                way: list[str] = []
                later = entry
                while self._order[source] < self._order[later] and len(inputs[source]) == 1:
                    way, later, source = [source, *way], source, inputs[source][0]
                if source in self._loops or self._order[source] < self._order[entry]:
                    raise _refusal(entry)
                self._loops[source] = entry, way

    def series(self, start: str, end: str) -> _Named:
        """The modules that make the output of `end` from that of `start`."""
        modules: _Named = []
        while end != start:
            if end == INPUT or end not in self._forward:
                raise _refusal(end or start)
            entry, last = self._last_layers(end)
            end, *others = self._forward[entry]
            if others:
                end = self._fork(entry)
                name = f"{entry}_sum" if last else entry
                ends = zip(("body", "shortcut"), self._forward[entry], strict=True)
                branches = (_as_one(self.series(end, one), f"{name}_{role}_") for role, one in ends)
                last.insert(0, (name, Residual(*branches)))
            modules = last + modules
        return modules

    def _last_layers(self, end: str) -> tuple[str, _Named]:
        """The layer `end` or the whole loop that ends there, and the name of its first layer."""
        if end not in self._loops:
            return end, self._built(end)
        entry, way = self._loops.pop(end)
        inner = self.series(entry, end)
        feedback = [one for name in way for one in self._built(name)]
        name = end.rpartition("_neurons")[0] or end
        name = end if name in self._order else name
        neurons: Any = _as_one(self._built(entry) + inner, f"{name}_neurons_")
        return entry, [(name, Recurrent(neurons, _as_one(feedback, f"{name}_feedback_")))]

    def _built(self, name: str) -> _Named:
        self.uses[name] += 1
        part = self._layers[name]
        return [] if isinstance(part, Sum) else [(name, build_layer(part))]

    def _fork(self, name: str) -> str:
        """The latest layer through which all the input of `name` has passed."""
        ends = set(self._forward[name])
        if len(self._forward[name]) > 2:
            raise _refusal(name)
        while len(ends) > 1:
            latest = max(ends, key=self._order.__getitem__)
            ends = ends - {latest} | set(self._forward[latest])
        return ends.pop()


def _as_one(modules: _Named, prefix: str) -> nn.Module:
    """Without the prefix that `Network.from_module` adds, names survive a round trip."""
    if all(name.startswith(prefix) for name, _ in modules):
        modules = [(name.removeprefix(prefix), module) for name, module in modules]
    if len(modules) > 1:
        return Sequential(OrderedDict(modules))
    return modules[0][1] if modules else nn.Identity()


def _refusal(name: str) -> SpikingError:
    return SpikingError(
        f"The connections at the layer {name!r} cannot be built. A network may have pairs of "
        "branches and loops, one within another, but none that cross or lead nowhere."
    )
