"""Work on many items at once, on threads. It pays where the work is in `nogil` kernels."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, in order. It runs only a little ahead, so memory is flat and Ctrl-C is quick."""
    remaining, threads = iter(items), core_count()
    first = list(islice(remaining, 2))
    if len(first) < 2 or threads == 1:
        yield from map(work, chain(first, remaining))
        return
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in chain(first, remaining):
            running.append(pool.submit(work, item))
            if len(running) > 4 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
