"""An ordered map over a thread pool, for work that releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from threading import current_thread
from time import perf_counter
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# The thread limit for the parts of one file or clip, where more threads gain nothing.
FEW_THREADS = 8
_LOOKAHEAD_PER_THREAD = 4
_TRIAL_CALLS, _TINY_CALL_SECONDS = 64, 0.002
_THREAD_NAME = "spiking-map"


def core_count() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(
    work: Callable[[Item], Result], items: Iterable[Item], most_threads: int | None = None
) -> Iterator[Result]:
    """Like `map`, on threads: lazy, with results and errors in order and a bounded look-ahead.

    Each map owns its pool, so maps cannot deadlock each other and a fork inherits no pool. A map
    inside another map's work runs serially, which bounds the number of threads. So does the rest of
    a long map of tiny calls, if a trial shows that they only queue for the GIL.
    """
    threads, calls = min(core_count(), most_threads or core_count()), _calls(work, items)
    head = [] if threads == 1 or _in_worker() else list(islice(calls, 2))
    calls = chain(head, calls)
    if len(head) < 2:
        yield from _in_turn(calls)
        return
    pool = ThreadPoolExecutor(threads, _THREAD_NAME)
    on_threads = partial(_on_threads, pool, _LOOKAHEAD_PER_THREAD * threads)
    try:
        count, started = _TRIAL_CALLS * threads, perf_counter()
        yield from on_threads(islice(calls, count))
        if (threaded := (perf_counter() - started) / count) < _TINY_CALL_SECONDS:
            started = perf_counter()
            yield from _in_turn(islice(calls, _TRIAL_CALLS))
            if (perf_counter() - started) / _TRIAL_CALLS < threaded:
                yield from _in_turn(calls)
        yield from on_threads(calls)
    finally:
        # The garbage collector may close an abandoned map on a worker, which cannot join itself.
        pool.shutdown(wait=not _in_worker(), cancel_futures=True)


def _in_turn(calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    return (call() for call in calls)


def _on_threads(
    pool: ThreadPoolExecutor, lookahead: int, calls: Iterable[Callable[[], Result]]
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    for call in calls:
        pending.append(pool.submit(call))
        if len(pending) > lookahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _in_worker() -> bool:
    return current_thread().name.startswith(_THREAD_NAME)


def _calls(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Callable[[], Result]]:
    """One call for each item. An error from the iterator becomes a last call that raises it."""
    try:
        yield from (partial(work, item) for item in items)
    except Exception as error:
        failed: Future[Result] = Future()
        failed.set_exception(error)
        yield failed.result
