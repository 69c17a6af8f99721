"""Replaying a training step as one CUDA graph, which spares launching each of its kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_STEPS = 3


class GraphedStep:
    """Calls `step` on tensors of fixed shapes: eagerly at first, and then as a graph."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._calls = 0

    def __call__(self, *inputs: Tensor) -> None:
        self._calls += 1
        if self._calls <= _WARM_UP_STEPS:
            # Libraries set themselves up on first use, which a capture cannot hold.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if not self._inputs:
            self._inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._step(*self._inputs)
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor)
        self._graph.replay()
