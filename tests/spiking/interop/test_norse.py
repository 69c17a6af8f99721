import pytest
import torch
from norse import torch as norse
from norse.torch.functional.lif import default_bio_parameters
from norse.torch.functional.reset import reset_subtract

from spiking import SpikingError, nn
from spiking.interop import from_norse, to_norse
from tests.spiking.interop.networks import (
    BY_CHANNEL,
    NEURONS,
    READOUTS,
    SHAPE,
    TIMING,
    assert_same,
    counts,
    each,
    layers_around,
    lively,
    our_network,
    run_ours,
    run_with_state,
)


def box(**given):
    values = {k: v if callable(v) else torch.as_tensor(v) for k, v in given.items()}
    return norse.LIFBoxCell(norse.LIFBoxParameters(**values))


THEIRS = {
    "box": norse.LIFBoxCell,
    "subtract": lambda: box(tau_mem_inv=400.0, reset_method=reset_subtract),
    "by channel": lambda: box(tau_mem_inv=1000 * torch.tensor(BY_CHANNEL).view(4, 1, 1)),
    "resting low": lambda: box(v_leak=-0.5, v_reset=-0.5, v_th=0.25),
    "resting low, subtract": lambda: box(v_leak=-0.5, v_th=0.25, reset_method=reset_subtract),
    "lif": norse.LIFCell,
    "other step": lambda: norse.LIFCell(dt=0.004),
    "millivolts": lambda: norse.LIFCell(default_bio_parameters, dt=0.4),
    "iaf": norse.IAFCell,
}


def assert_imports(*layers):
    theirs, x = lively(norse.SequentialState(*layers), spread=2), counts()
    assert_same(run_ours(from_norse(theirs, SHAPE, **TIMING), x), run_with_state(theirs, x))


@pytest.mark.parametrize(**each(THEIRS))
def test_their_neurons_fire_the_same_here(make):
    assert_imports(*layers_around(make(), norse.LIFCell()))


@pytest.mark.parametrize("readout", [norse.LICell, norse.LIBoxCell])
def test_their_readouts_give_the_same_voltage(readout):
    assert_imports(*layers_around(norse.LIFCell(), readout()))


def test_gains_pass_back_through_norms_and_pooling_or_go_into_the_threshold():
    first = norse.LIFCell(), torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4)
    last = norse.LIFCell(), torch.nn.Flatten(), norse.LILinearCell(24, 5)
    assert_imports(*first, torch.nn.MaxPool2d(2), *last)


def test_their_sequence_layers_come_in():
    lifted = norse.Lift(torch.nn.Conv2d(2, 3, 3)), norse.LIF(), norse.Lift(torch.nn.Flatten())
    theirs, x = lively(norse.SequentialState(*lifted, torch.nn.Linear(72, 4), norse.LI())), counts()
    expected = theirs(x.transpose(0, 1))[0].transpose(0, 1)
    assert_same(run_ours(from_norse(theirs, SHAPE, **TIMING), x), expected)


@pytest.mark.parametrize(**each(NEURONS))
def test_our_neurons_fire_the_same_there_and_back_again(make):
    network, x = our_network(make()), counts()
    theirs, expected = to_norse(network), run_ours(network, x)
    assert_same(run_with_state(theirs, x), expected)
    assert_same(run_ours(from_norse(theirs, SHAPE, **TIMING), x), expected)


@pytest.mark.parametrize(**each(READOUTS))
def test_our_readouts_give_the_same_voltage(make):
    network, x = our_network(nn.LIF(), make()), counts()
    assert_same(run_with_state(to_norse(network), x), run_ours(network, x))


def test_their_time_constants_are_in_real_seconds():
    cell = to_norse(our_network(nn.LIF(0.9)))[1]
    assert (cell.dt, 1 / cell.p.tau_mem_inv.item()) == pytest.approx((0.001, 0.01))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: box(v_reset=0.2), "v_reset"),
        (lambda: box(tau_mem_inv=2000.0), "at least the time step"),
        (lambda: box(reset_method=lambda *given: given[1]), "reset_method"),
        (lambda: norse.LICell(norse.LIParameters(v_leak=torch.tensor(1.0))), "v_leak"),
        (norse.LICell, "must follow weights"),
        (lambda: norse.LSNNRecurrentCell(3, 3), "LSNNRecurrentCell"),
        (norse.LIFRefracCell, "LIFRefracCell"),
    ],
)
def test_other_equations_are_refused_by_name(make, cause):
    with pytest.raises(SpikingError, match=f"'1'.*{cause}"):
        from_norse(norse.SequentialState(torch.nn.Flatten(), make()), (3,), **TIMING)
