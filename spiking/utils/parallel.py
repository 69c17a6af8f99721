"""Work on many items at once, on threads. It pays where the work is in `nogil` kernels."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from threading import get_ident
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# For the parts of one file or clip, which more threads would only have to wait for.
FEW_THREADS = 8
_AHEAD_PER_THREAD = 4


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(
    work: Callable[[Item], Result], items: Iterable[Item], most_threads: int | None = None
) -> Iterator[Result]:
    """Like `map`, errors too, but a little ahead: memory is flat and Ctrl-C is quick.

    The caller works beside standing helpers, and waits only for what another thread has begun. So
    it suits work of a tenth of a millisecond, and maps within maps share the cores.
    """
    threads = min(core_count(), most_threads or core_count())
    if threads == 1:
        yield from map(work, items)
        return
    line: _Line[Result] = _Line(threads - 1)
    try:
        for call in _calls(work, items):
            line.add(call)
            if len(line.results) > _AHEAD_PER_THREAD * threads:
                yield line.take()
        while line.results:
            yield line.take()
    finally:
        line.close()


class _Line(Generic[Result]):
    """Calls that wait for whichever thread is free, and their results in order."""

    def __init__(self, most_helpers: int) -> None:
        self.results: deque[Future[Result]] = deque()
        self._waiting: deque[tuple[Callable[[], Result], Future[Result]]] = deque()
        self._helping: list[Future[None]] = []
        self._most_helpers, self._owner = most_helpers, get_ident()

    def add(self, call: Callable[[], Result]) -> None:
        self.results.append(Future())
        self._waiting.append((call, self.results[-1]))
        self._helping = [helper for helper in self._helping if not helper.done()]
        if len(self._helping) < min(self._most_helpers, len(self.results) - 1):
            self._helping.append(_helpers().submit(self._help))

    def take(self) -> Result:
        while not self.results[0].done() and self._run_next():
            pass
        return self.results.popleft().result()

    def close(self) -> None:
        self._waiting.clear()
        for helper in self._helping:
            # The garbage collector may close an abandoned map on the very helper that works on it.
            if not helper.cancel() and get_ident() == self._owner:
                helper.exception()
        self.results.clear()  # a busy helper's queue may hold this line for long

    def _help(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        try:
            call, result = self._waiting.popleft()
        except IndexError:
            return False
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)
            if not isinstance(error, Exception):  # Ctrl-C does not wait its turn
                raise
        return True


def _calls(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Callable[[], Result]]:
    """An error in getting an item is raised in that item's turn."""
    try:
        for item in items:
            yield partial(work, item)
    except Exception as error:
        failed: Future[Result] = Future()
        failed.set_exception(error)
        yield failed.result


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count() - 1, "spiking")


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_helpers.cache_clear)
