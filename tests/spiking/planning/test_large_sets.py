import pytest

import spiking
from tests.tiny import column


def plan_for(name, count, **settings):
    pair = [column(x, width=12) for x in (1, 9)]
    pair = [spiking.Events(one.t, one.x, one.y * 2, one.p, 12, 10) for one in pair]
    model = spiking.model(name, region="sensor", **settings)
    return model.plan(pair * (count // 2), ["left", "right"] * (count // 2))


@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_a_large_set_gets_fewer_epochs_of_a_quicker_recipe(name):
    small, large = plan_for(name, 4_000), plan_for(name, 60_000)
    assert (small.value("epochs"), small.value("muon_rate")) == (15, 0.04)
    assert [large.value(one) for one in ("epochs", "muon_rate", "batch_size")] == [5, 0.02, 64]
    assert large.value("gain") == pytest.approx(0.5 * small.value("gain")) != 0


def test_without_muon_a_large_set_keeps_its_epochs():
    assert plan_for("snn", 60_000, muon_rate=0).value("epochs") == 15


def test_a_tiny_set_gets_small_batches():
    assert [plan_for("snn", count).value("batch_size") for count in (100, 400)] == [None, 64]


@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_a_given_learning_rate_reaches_the_convolutions_too(name):
    assert plan_for(name, 400, learning_rate=0.01).value("muon_rate") is None
    assert plan_for(name, 400, learning_rate=0.01, muon_rate=0.1).value("muon_rate") == 0.1
