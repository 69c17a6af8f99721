import itertools
import sys

import psutil
import pytest
import torch

from spiking.training import contention

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP is used on Linux")


@pytest.fixture
def watch(monkeypatch):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    monkeypatch.setattr(contention, "_watch", watch := contention._Watch())
    monkeypatch.setattr(contention, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(contention, "_CALM_SECONDS", 0.3)
    yield watch
    torch.set_num_threads(threads)


def test_an_idle_machine_gets_no_more_threads(watch, monkeypatch):
    monkeypatch.setattr(contention, "_interruptions", lambda: 0)
    for _ in range(3):
        contention.share_busy_cores()
    assert not watch._idlers


@pytest.mark.parametrize(("cores", "teams"), [(2, 1), (4, 3)])
def test_a_busy_machine_gets_more_threads_than_cores_until_it_is_calm(
    watch, monkeypatch, cores, teams
):
    monkeypatch.setattr(contention, "_interruptions", itertools.count(0, 10**9).__next__)
    monkeypatch.setattr(contention, "core_count", lambda: cores)
    before, seen = {thread.id for thread in psutil.Process().threads()}, set()
    for _ in range(3):
        contention.share_busy_cores()
    while any(thread.is_alive() for thread in watch._idlers):
        seen |= {thread.id for thread in psutil.Process().threads()}
    assert len(watch._idlers) == teams
    assert len(seen - before) >= 2 * teams  # each has started an OpenMP thread
