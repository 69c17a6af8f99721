"""NeuroIV's LIF encoder as a spiking layer: one neuron for each pixel, fed by both polarities."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from spiking.encoders import LIFState, encode, lif_spikes
from spiking.encoders.lif import LEAK_PER_MS, THRESHOLD
from spiking.encoders.windows import whole_number
from spiking.errors import SpikingError
from spiking.events import Clip, Events, Sensor
from spiking.nn.layers import Conv2d
from spiking.nn.neurons import LIF
from spiking.nn.sequential import Sequential

# With this time constant, as with the paper's linear leak, two events fire if under 40 ms apart.
TAU_US = round(1000 * (2 - THRESHOLD) / LEAK_PER_MS / -math.log(THRESHOLD - 1))
# Spike counts are piecewise constant, so their gradient is a finite difference of this log step.
_DIFFERENCE_STEP = 0.25


@dataclass
class LIFSpikes:
    """The spikes of the paper's neurons on `clip`, as a clip. Reading it all sets `end_state`."""

    clip: Clip
    threshold: float = THRESHOLD
    leak_per_ms: float = LEAK_PER_MS
    state: LIFState | None = None
    end_state: LIFState | None = None

    @property
    def sensor(self) -> Sensor:
        return self.clip.sensor

    def events(self) -> Events:
        return Events.join(self.chunks())

    def chunks(self) -> Iterator[Events]:
        state = self.state and self.state._replace(drained_at=self.state.drained_at.copy())
        for chunk in self.clip.chunks():
            spikes, state = lif_spikes(chunk, state, self.threshold, self.leak_per_ms)
            yield spikes
        self.end_state = state


class LIFEncoder(nn.Module):
    """The paper's neurons, updated at each event: `counts, state = encoder(clip, state)`.

    V = max(V - leak * dt, 0) + 1, and above `threshold` the neuron fires and V = 0. `counts` is
    `(1, time, 1, height, width)`: the spikes in each step of `step_us`, summed over squares of
    `downsample` pixels. With `learn`, the gradient is a central difference of the same kernel,
    which takes four more passes over the clip.
    """

    def __init__(
        self,
        step_us: int = 50_000,
        threshold: float = THRESHOLD,
        leak_per_ms: float = LEAK_PER_MS,
        *,
        downsample: int = 1,
        learn: bool = False,
    ) -> None:
        super().__init__()
        self.step_us, self.downsample = whole_number("step_us", step_us), downsample
        _check_positive(threshold=threshold, leak_per_ms=leak_per_ms)
        # Learned as factors, which keeps both positive and leaves their given values exact.
        self._given = threshold, leak_per_ms
        self.log_factors = nn.Parameter(torch.zeros(2), requires_grad=learn)

    @property
    def constants(self) -> tuple[float, float]:
        """The threshold and the leak per millisecond, as they are now."""
        return self._constants(self.log_factors)

    def forward(self, clip: Clip, state: LIFState | None = None) -> tuple[Tensor, LIFState]:
        if state is not None and (next(clip.chunks()).start_us - state.origin_us) % self.step_us:
            raise SpikingError(
                f"This clip starts within a step of {self.step_us} us. Cut chunks at whole steps, "
                "as spiking.encoders.sliding does."
            )
        source = LIFSpikes(clip, *self.constants, state)
        counts = _FiniteDifference.apply(self.log_factors, self, source)
        assert source.end_state is not None
        return counts, source.end_state

    def _constants(self, log_factors: Tensor) -> tuple[float, float]:
        threshold, leak = log_factors.exp().tolist()
        return self._given[0] * threshold, self._given[1] * leak

    def _counts(self, source: LIFSpikes) -> Tensor:
        counts = encode(source, "count", window_us=self.step_us, downsample=self.downsample)
        return torch.from_numpy(counts[None, :, 1:]).to(self.log_factors)


class _FiniteDifference(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log_factors: Tensor, encoder: LIFEncoder, source: LIFSpikes) -> Tensor:
        ctx.save_for_backward(log_factors)
        ctx.encoder, ctx.clip, ctx.state = encoder, source.clip, source.state
        return encoder._counts(source)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (log_factors,) = ctx.saved_tensors

        def counts(step: Tensor) -> Tensor:
            constants = ctx.encoder._constants(log_factors + step)
            return ctx.encoder._counts(LIFSpikes(ctx.clip, constants[0], constants[1], ctx.state))

        steps = _DIFFERENCE_STEP * torch.eye(2).to(log_factors)
        differences = [(gradient * (counts(step) - counts(-step))).sum() for step in steps]
        return torch.stack(differences) / (2 * _DIFFERENCE_STEP), None, None


class _PixelNeurons(LIF):
    """Their threshold is learned as a factor: at or below zero, an idle pixel would fire."""

    def __init__(self, decay: float, threshold: float, learn: bool) -> None:
        super().__init__(decay, threshold, learn_decay=learn)
        self.log_factor = nn.Parameter(torch.zeros(1), requires_grad=learn)

    @property
    def firing_threshold(self) -> Tensor:
        return self.threshold * self.log_factor.exp()


class SteppedLIFEncoder(Sequential):
    """The encoder as Loihi runs it: a fixed 1x1 convolution and LIF neurons, once every `step_us`.

    From `(batch, time, 2, height, width)` OFF and ON counts to `(batch, time, 1, height, width)`
    spikes: V = exp(-step_us / tau_us) V + count, and above `threshold` a spike and V = 0. A neuron
    fires at most once in a step.
    """

    def __init__(
        self,
        step_us: int,
        threshold: float = THRESHOLD,
        tau_us: float = TAU_US,
        *,
        learn: bool = False,
    ) -> None:
        _check_positive(step_us=step_us, threshold=threshold, tau_us=tau_us)
        # The surrogate gradient suits a threshold near 1, and a power of two rescales exactly.
        weight = 2.0 ** -round(math.log2(threshold))
        merge = Conv2d(2, 1, 1, bias=False).requires_grad_(False)
        merge.weight.fill_(weight)
        neurons = _PixelNeurons(math.exp(-step_us / tau_us), threshold * weight, learn)
        super().__init__(OrderedDict(merge=merge, neurons=neurons))
        self.step_us = step_us

    @property
    def constants(self) -> tuple[float, float]:
        """The threshold in events and the time constant in microseconds, as they are now."""
        merge, neurons = cast(Conv2d, self.merge), cast(LIF, self.neurons)
        decay, threshold = neurons.decay.value, neurons.firing_threshold
        return (threshold / merge.weight).mean().item(), (-self.step_us / decay.log()).item()


def _check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise SpikingError(f"{name} must be above 0, not {value}.")
