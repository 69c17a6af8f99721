import multiprocessing
import threading
from itertools import count, islice
from time import sleep

import pytest

from spiking.utils.parallel import core_count, parallel_map

needs_two_cores = pytest.mark.skipif(core_count() < 2, reason="there is only one core")


def slowly_squared(number):
    sleep(number % 3 / 1000)
    return number**2


def test_maps_within_maps_keep_their_order():
    sums = parallel_map(lambda n: list(parallel_map(slowly_squared, range(n))), range(20))
    assert list(sums) == [[k**2 for k in range(n)] for n in range(20)]


@needs_two_cores
def test_two_items_run_at_the_same_time():
    both = threading.Barrier(2, timeout=60)
    assert sorted(parallel_map(lambda _: both.wait(), "ab")) == [0, 1]


@pytest.mark.parametrize(
    ("work", "items"),
    [(lambda n: 6 // n, lambda: [3, 2, 0, 1]), (abs, lambda: (6 // n for n in [3, 2, 0, 1]))],
)
def test_an_error_in_the_work_or_the_items_comes_in_its_turn(work, items):
    results = parallel_map(work, items())
    assert list(islice(results, 2)) == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_closed_map_has_stayed_close_behind_and_left_nothing_running():
    begun, ended = [], []

    def work(number):
        begun.append(number)
        sleep(0.005)
        ended.append(number)

    results = parallel_map(work, count(), most_threads=2)
    next(results)
    results.close()
    assert sorted(begun) == sorted(ended)
    assert max(begun) <= 8


@needs_two_cores
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_map_too():
    test_two_items_run_at_the_same_time()
    child = multiprocessing.get_context("fork").Process(target=test_two_items_run_at_the_same_time)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_nested_maps_start_no_more_threads():
    def threads_used(_):
        return set(parallel_map(lambda _: sleep(0.001) or threading.current_thread(), range(5)))

    assert len(set().union(*parallel_map(threads_used, range(20)))) <= core_count()


def test_a_map_finishes_while_another_waits_for_it():
    finished = threading.Event()
    outer = parallel_map(lambda n: not n or finished.wait(60), range(4 * core_count()))
    next(outer)
    assert list(parallel_map(abs, [-1, -2, -3])) == [1, 2, 3]
    finished.set()
    assert all(outer)


@needs_two_cores
@pytest.mark.parametrize(("on_thread", "in_turn", "ends_in_turn"), [(3, 1, True), (1, 3, False)])
def test_a_long_map_of_tiny_calls_ends_the_quicker_way(
    monkeypatch, on_thread, in_turn, ends_in_turn
):
    ticks = []
    monkeypatch.setattr("spiking.utils.parallel.perf_counter", lambda: sum(ticks) / 1e4)

    def work(number):
        is_in_turn = threading.current_thread() is threading.main_thread()
        ticks.append(in_turn if is_in_turn else on_thread)
        return number, is_in_turn

    numbers, ways = zip(*parallel_map(work, range(400), most_threads=2), strict=True)
    assert numbers == tuple(range(400))
    assert set(ways[300:]) == {ends_in_turn}
