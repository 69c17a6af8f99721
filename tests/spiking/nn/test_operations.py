from concurrent.futures import ThreadPoolExecutor

import pytest
import snntorch
import torch
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import SNNTorchModel
from norse import torch as norse

from spiking import nn
from spiking.interop import from_snntorch
from spiking.nn.operations import counting
from tests.spiking.interop.networks import SHAPE, TIMING, counts, layers_around, lively


def operations(network, *batches):
    with counting(network) as totals:
        for batch in batches:
            network(batch)
    return totals.accumulates, totals.multiply_accumulates


def test_counts_do_not_depend_on_the_batch():
    dense, x = nn.Linear(4, 2), torch.tensor([[[1.0, 1, 1, 1]], [[2, 1, 1, 1]]])
    assert operations(dense, x) == operations(dense, x[:1], x[1:]) == (8, 8)
    time_first = x.transpose(0, 1)
    assert operations(torch.nn.Linear(4, 2), time_first) == (8, 8)


def test_zero_weights_zero_inputs_biases_and_padding_cost_nothing():
    convolution = nn.Conv2d(1, 2, 3, padding=1)
    convolution.weight.data[0] = 0
    x = torch.zeros(1, 2, 1, 3, 4)
    x[0, 0, 0, 0, 0], x[0, 1, 0, 1, 1] = -1, 3
    # A corner reaches 4 neurons, and an inner pixel 9.
    assert operations(nn.Sequential(convolution, nn.LeakyReadout()), x) == (4, 9)


def test_feedback_and_its_spikes_are_counted_once():
    loop = nn.Recurrent(nn.LIF(0.0), nn.Linear(3, 3))
    x = torch.tensor([[[9.0, -9, -9], [9, 9, -9], [9, 9, 9]]])
    with counting(network := nn.Sequential(loop)) as totals:
        network(x)
    assert totals.accumulates == (1 + 2) * 3
    assert (totals.spikes, totals.neuron_steps) == ({"0": 6}, {"0": 9})


def test_bare_weights_and_recurrent_cells_are_counted():
    assert operations(norse.LILinearCell(4, 2), torch.ones(1, 4)) == (8, 0)
    gates, steps = 4 * 2 * (3 + 2), torch.ones(5, 3)
    assert operations(torch.nn.LSTM(3, 2), steps) == (0, 5 * gates)
    assert operations(torch.nn.LSTMCell(3, 2), *steps) == (0, 5 * gates)


def test_only_the_network_is_counted_in_any_thread_and_only_within_the_block():
    first, second, x = torch.nn.Linear(4, 2), torch.nn.Linear(4, 3), torch.ones(1, 4)
    with counting(first) as outer, counting(second) as inner, ThreadPoolExecutor(1) as pool:
        with pytest.raises(RuntimeError):
            first(torch.ones(5))
        pool.submit(first, x).result()
        second(x)
    first(x)
    assert (outer.accumulates, inner.accumulates) == (8, 12)


def test_counts_equal_neurobenchs_at_batch_size_one():
    neurons = [snntorch.Leaky(0.8, init_hidden=True, output=last) for last in (False, True)]
    theirs = lively(torch.nn.Sequential(*layers_around(*neurons, torch.nn.MaxPool2d(2))))
    theirs[0] = lively(torch.nn.Conv2d(2, 4, 3, padding=2, dilation=2, groups=2))
    for dense in (theirs[0], theirs[4]):
        dense.weight.data *= torch.rand(dense.weight.shape) > 0.3
    x = counts()
    x[:, ::2].clamp_(max=1)

    reference, synaptic, sparsities = SNNTorchModel(theirs), SynapticOperations(), []
    reference.register_hooks()
    for sample in x.split(1):
        reference.reset_hooks()
        reference(sample)
        sparsities.append(ActivationSparsity()(reference, None, None))
        expected = synaptic(reference, None, (sample,))

    with counting(ours := from_snntorch(theirs, SHAPE, **TIMING).to_module()) as totals:
        ours(x)
    assert totals.accumulates / 3 == expected["Effective_ACs"] > 0
    assert totals.multiply_accumulates / 3 == expected["Effective_MACs"] > 0
    sparsity = 1 - totals.spikes.total() / totals.neuron_steps.total()
    assert sparsity == pytest.approx(sum(sparsities) / 3)
