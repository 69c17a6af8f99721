"""One of our networks rebuilt in snnTorch, Norse and SpikingJelly, each at its best.

Every peer gets time-major, channels-last input, runs its weight layers once over all steps, and
loops over time only inside its neurons.
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import spiking.nn

Neuron = Callable[[Tensor], Tensor]


def spikingjelly_neuron(ours: spiking.nn.LIF) -> Neuron:
    from spikingjelly.activation_based import functional
    from spikingjelly.activation_based import surrogate as surrogates

    slope = surrogates.ATan() if ours.surrogate.shape == "atan" else surrogates.PiecewiseQuadratic()
    tau = 1 / (1 - ours.decay.value.item())

    def run(drive: Tensor) -> Tensor:
        rest = torch.zeros_like(drive[0], dtype=torch.float32)
        return functional.lif_multi_step(drive, rest, tau, False, 1.0, 0.0, slope, True)[0]

    return run


def snntorch_neuron(ours: spiking.nn.LIF) -> Neuron:
    import snntorch

    cell = snntorch.Leaky(beta=ours.decay.value.item(), reset_mechanism="zero")
    return lambda drive: unrolled(cell, drive, torch.zeros_like(drive[0]))


def norse_neuron(ours: spiking.nn.LIF) -> Neuron:
    from norse.torch import LIFBoxCell, LIFBoxParameters

    # Norse scales its input by 1 - decay; a threshold scaled alike gives the same spikes.
    leak = 1 - ours.decay.value[0]
    cell = LIFBoxCell(LIFBoxParameters(tau_mem_inv=leak, v_th=leak), dt=1.0)
    return lambda drive: unrolled(cell, drive, None)


def unrolled(cell: nn.Module, drive: Tensor, state: object) -> Tensor:
    spikes = []
    for now in drive.unbind():
        fired, state = cell(now, state)
        spikes.append(fired)
    return torch.stack(spikes)


PEERS = {"SpikingJelly": spikingjelly_neuron, "snnTorch": snntorch_neuron, "Norse": norse_neuron}


class PeerNetwork(nn.Module):
    """From `(time, batch, height, width, channel)` or `(time, batch, feature)` to mean outputs."""

    def __init__(self, ours: nn.Sequential, make_neuron: Callable[[nn.Module], Neuron]) -> None:
        super().__init__()
        self.weights, self.calls = nn.ModuleList(), []
        for layer in ours:
            if isinstance(layer, spiking.nn.LeakyReadout) and not layer.decay.value.any():
                continue  # it passes its input on
            if isinstance(layer, spiking.nn.Neuron | spiking.nn.Recurrent):
                self.calls.append(neurons := make_neuron(layer))
                self.weights.extend([neurons] if isinstance(neurons, nn.Module) else [])
            else:
                self.weights.append(_plain_copy(layer))
                by_rate = getattr(layer, "rate_gradient", False)
                run = _with_rate_gradient if by_rate else _over_all_steps
                self.calls.append(partial(run, self.weights[-1]))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        for call in self.calls:
            x = call(x)
        return x.float().mean(0)


def _plain_copy(layer: nn.Module) -> nn.Module:
    """The torch layer that ours extends, with the same weights in torch's usual order."""
    plain = copy.deepcopy(layer)
    plain.__class__ = next(
        kind for kind in type(layer).__mro__[1:] if kind.__name__ == type(layer).__name__
    )
    for parameter in plain.parameters():
        parameter.data = parameter.data.contiguous()
    return plain


def _over_all_steps(layer: nn.Module, x: Tensor) -> Tensor:
    frames = x.flatten(0, 1)
    frames = layer(frames.movedim(-1, 1) if frames.ndim == 4 else frames)
    return frames.movedim(1, -1).unflatten(0, x.shape[:2])


def _with_rate_gradient(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """A peer gets this saving too, although none offers it."""
    return _RateGradient.apply(_over_all_steps(layer, x.detach()), x, layer)


class _RateGradient(torch.autograd.Function):
    """Passes a convolution's `drive` on, and gives its input `x` the mean gradient of all steps."""

    @staticmethod
    def forward(ctx, drive, x, layer):
        ctx.shape, ctx.geometry = x.shape, (layer.stride, layer.padding)
        ctx.save_for_backward(layer.weight.detach())
        return drive.view_as(drive)

    @staticmethod
    def backward(ctx, gradient):
        _, batch, height, width, channels = ctx.shape
        shape, mean = (batch, channels, height, width), gradient.mean(0).movedim(-1, 1)
        by_rate = torch.nn.grad.conv2d_input(shape, *ctx.saved_tensors, mean, *ctx.geometry)
        return gradient, by_rate.movedim(1, -1).expand(ctx.shape), None
