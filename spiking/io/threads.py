"""Sharing out work that lasts about a millisecond, which is too short to start threads for."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from spiking.parallel import core_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8


def usable_threads() -> int:
    """One on any thread but the main one, whose fellow workers keep the other cores busy."""
    is_main = threading.current_thread() is threading.main_thread()
    return min(core_count(), _MOST_THREADS) if is_main else 1


def shared_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, by this thread and standing helpers, each taking the next item when it is free."""
    helpers = min(usable_threads(), len(items)) - 1
    if helpers < 1:
        return list(map(work, items))
    results: dict[int, Result] = {}
    waiting = iter(range(len(items)))

    def drain() -> None:
        for place in waiting:
            results[place] = work(items[place])

    helping = [_pool().submit(drain) for _ in range(helpers)]
    try:
        drain()
    finally:
        for helper in helping:
            if not helper.cancel():
                helper.result()
    return [results[place] for place in range(len(items))]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS - 1, "spiking")


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
