"""A video network's size, and whether training it fits in memory."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from torch import nn

from spiking.errors import SpikingError

# A weight, its gradient and AdamW's two moments, in float32.
_BYTES_PER_WEIGHT = 16
# A layer's output is kept for the backward pass, which also needs room for gradients and indices.
_BYTES_PER_ACTIVATION = {"cpu": 10, "cuda": 8}
_WORKSPACE_BYTES = {"cpu": 0, "cuda": 2**29}
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Size(NamedTuple):
    """`frames` square frames of `side` pixels, into layers `width` times as wide as the paper's."""

    frames: int
    side: int
    width: float

    def narrowed(self, units: int) -> int:
        """A layer's units at this width, in the multiples of 8 that convolutions are quick on."""
        return max(round(units * self.width / 8), 1) * 8


class Footprint(NamedTuple):
    """The number of a network's weights, and of its layers' outputs for one clip."""

    weights: int
    activations: int

    @classmethod
    def of(cls, build: Callable[[], nn.Module], shape: tuple[int, ...]) -> "Footprint":
        """Found by running one sample of `shape` on the meta device, which allocates nothing."""
        outputs = []

        def count(_layer: nn.Module, _inputs: Any, output: Any) -> None:
            # An LSTM also keeps its four gates and its cell at each step.
            outputs.append(6 * output[0].numel() if isinstance(output, tuple) else output.numel())

        with torch.device("meta"), torch.no_grad():
            network, sample = build().eval(), torch.empty(1, *shape)
            for layer in network.modules():
                if not (any(layer.children()) or isinstance(layer, nn.ReLU | nn.Identity)):
                    layer.register_forward_hook(count)
            network(sample)
        weights = sum(parameter.numel() for parameter in network.parameters())
        return cls(weights, sum(outputs) + 3 * sample.numel())

    def training_bytes(self, batch_size: int, device: str) -> int:
        batch = batch_size * self.activations * _BYTES_PER_ACTIVATION[device]
        return self.weights * _BYTES_PER_WEIGHT + batch + _WORKSPACE_BYTES[device]


def free_bytes(device: str) -> int:
    if device == "cuda":
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + cached
    free: int = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def check_memory(
    name: str, footprint: Callable[[Size], Footprint], size: Size, batch_size: int, device: str
) -> None:
    """Refuse a training that will not fit, and name the nearest settings that would."""
    needed, free = footprint(size).training_bytes(batch_size, device), free_bytes(device)
    if needed <= free:
        return
    problem = (
        f"Training {name} on batches of {batch_size} clips of {size.frames:,} frames needs about "
        f"{needed / 2**30:,.1f} GiB of {'GPU memory' if device == 'cuda' else 'memory'}, and "
        f"{free / 2**30:,.1f} GiB is free."
    )
    for smaller in _ever_smaller(size):
        found = footprint(smaller)
        for fewer in (batch_size, *(count for count in (16, 8, 4, 2) if count < batch_size)):
            # With a margin, since what is free will differ a little next time.
            if found.training_bytes(fewer, device) <= 0.9 * free:
                settings = smaller._asdict() | {"batch_size": fewer}
                listed = " ".join(f"{key}={value}" for key, value in settings.items())
                raise SpikingError(f"{problem} These settings would fit: {listed}")
    raise SpikingError(f"{problem} Free some memory.")


def _ever_smaller(size: Size) -> Iterator[Size]:
    """First what exceeds the paper's largest network shrinks, and then everything."""
    yield size
    yield (size := Size(min(size.frames, 200), min(size.side, 299), min(size.width, 1.0)))
    for _ in range(4):
        yield (size := size._replace(width=size.width / 2))
        yield (size := size._replace(frames=max(size.frames // 2, 1)))
        yield (size := size._replace(side=min(size.side, 80)))
