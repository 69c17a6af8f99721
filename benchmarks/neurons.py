"""A user's neuron with two variables, against our built-in LIF and against SpikingJelly.

On a CPU the peers can only loop over such a step in Python, so SpikingJelly runs it eagerly, with
the step compiled, and with the whole loop compiled. snnTorch would run the same loop.
"""

import copy
from functools import partial

import torch

from benchmarks import training
from benchmarks.peer_networks import PeerNetwork
from benchmarks.table import Figure
from benchmarks.timing import once, race
from spiking import nn
from spiking.nn.normalise import normalised_weights

CHANNELS, HIDDEN, CLASSES, STEPS = 700, 256, 20, 100
# As in the Spiking Heidelberg Digits, whose samples have about 7,000 spikes.
SPIKES_PER_SAMPLE = 7000


def adaptive_step(x, v, a, beta, fire):
    v = 0.5 * v + x
    spike = fire(v - (1 + beta * a))
    return spike, v * (1 - spike), 0.9 * a + spike


class Adaptive(nn.Neuron):
    variables = ("v", "a")

    def __init__(self):
        super().__init__()
        self.beta = torch.nn.Parameter(torch.tensor(0.2))

    def step(self, x, v, a):
        return adaptive_step(x, v, a, self.beta, self.fire)


class PeerAdaptive(torch.nn.Module):
    """The same neuron, or its `Recurrent` layer, on `(time, batch, ...)` input."""

    def __init__(self, layer, compiles):
        from spikingjelly.activation_based import surrogate

        super().__init__()
        self.beta, self.fire = torch.nn.Parameter(torch.tensor(0.2)), surrogate.ATan()
        is_loop = isinstance(layer, nn.Recurrent)
        self.feedback = (
            torch.nn.Parameter(layer.feedback.weight.detach().clone()) if is_loop else None
        )
        if compiles:
            setattr(self, compiles, training.compiled(getattr(self, compiles)))

    def step(self, x, spike, v, a):
        x = x if self.feedback is None else torch.addmm(x, spike, self.feedback.T)
        return adaptive_step(x, v, a, self.beta, self.fire)

    def loop(self, drive):
        state, spikes = [torch.zeros_like(drive[0])] * 3, []
        for now in drive.unbind():
            state = self.step(now, *state)
            spikes.append(state[0])
        return torch.stack(spikes)

    def forward(self, drive):
        return self.loop(drive)


def snn_geometry(folder):
    case = training.Case("nmnist", 8, training.STRIDED)
    samples, labels = training.load(folder, case)
    x = torch.tensor(samples[:: len(samples) // case.batch][: case.batch]).float()
    return training.trained(case, samples, labels, labels.max() + 1, x), x


def dense_geometry(is_recurrent, _):
    torch.manual_seed(0)
    x = torch.poisson(
        torch.full((training.BATCH, STEPS, CHANNELS), SPIKES_PER_SAMPLE / STEPS / CHANNELS)
    )
    hidden = (
        nn.Recurrent(nn.LIF(), nn.Linear(HIDDEN, HIDDEN, bias=False)) if is_recurrent else nn.LIF()
    )
    synapses = nn.Linear(CHANNELS, HIDDEN, bias=False), nn.Linear(HIDDEN, CLASSES, bias=False)
    network = nn.Sequential(synapses[0], hidden, synapses[1], nn.LIF())
    with normalised_weights(nn.Sequential(synapses[0], nn.LIF(), synapses[1], nn.LIF()), x):
        return network, x


def with_adaptive_neurons(network):
    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.LIF):
                setattr(parent, name, Adaptive())
    return network


def figures(geometry, size, folder):
    if size == "real" and folder is None:
        return
    training.keep_freed_memory()
    torch.compiler.reset()
    built_in, x = geometry(folder)
    ours, by_time = with_adaptive_neurons(built_in), x.movedim(-2, 0).contiguous()
    targets = torch.eye(10)[torch.arange(len(x)) % 10]

    def our_step(network):
        def forward(batch):
            return network(training.time_first(batch))[0].mean(1)

        return training.training_step(network, forward, lambda _: x, targets)

    steps, expected = {"ours": our_step(ours)}, ours(training.time_first(x))[0].mean(1)
    for compiles in (None, "step", "loop"):
        peer = PeerNetwork(ours, partial(PeerAdaptive, compiles=compiles))
        assert (peer(by_time) - expected).abs().mean() < 0.02 * expected.abs().mean()
        name = f"SpikingJelly, {compiles} compiled" if compiles else "SpikingJelly"
        steps[name] = training.training_step(peer, peer, lambda _: by_time, targets)
    times = race(steps | {"our built-in LIF": our_step(built_in)}, 1.5)
    own = {name: times[name] for name in ("ours", "our built-in LIF")}
    del times["our built-in LIF"]
    rates = " ".join(
        f"{rate.mean():.0%}" for rate in nn.firing_rates(ours(training.time_first(x))[1])
    )
    yield Figure(f"training step (firing {rates})", size, times, once(steps["ours"])[1])
    stepped = {name: seconds for name, seconds in times.items() if "loop" not in name}
    yield Figure("the same, against peers whose loop is not compiled", size, stepped)
    yield Figure("the same, against a built-in neuron", size, own)


def first_use(_):
    x = torch.ones(1, 1, 1, requires_grad=True)
    nn.LIF()(x)[0].sum().backward()
    seconds, _ = once(lambda: nn.Izhikevich()(x)[0].sum().backward())
    yield Figure("tracing and compiling a new neuron (aim: 15,000)", "small", {"ours": seconds})


FEATURES = {
    "first-use": first_use,
    "snn": partial(figures, snn_geometry, "real"),
    "dense": partial(figures, partial(dense_geometry, False), "usual"),
    "recurrent": partial(figures, partial(dense_geometry, True), "usual"),
}
