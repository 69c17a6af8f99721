"""Keeping OpenMP's threads from spinning while other processes want their cores.

After each parallel operation, GNU OpenMP's threads spin for milliseconds. That is quickest on an
idle machine. On a busy one they use up their turn on a core, while the thread that they wait for
has none. The setting for this is read only when torch is imported, but the library also stops
spinning while it has more threads than cores. So an idle team of threads turns the spinning off,
and no result changes.
"""

import sys
import time
from threading import Event, Thread

import torch

from spiking.utils.parallel import core_count

# An idle machine interrupts us a few times a second, and a busy one hundreds of times.
_BUSY_INTERRUPTIONS_PER_SECOND = 30
_CHECK_SECONDS, _CALM_SECONDS = 0.1, 1.0
# torch gives an operation on this many values a team of all its threads.
_PARALLEL_SIZE = 2**17


class _Watch:
    def __init__(self) -> None:
        self._checked, self._interruptions = 0.0, 0
        self._calm_at = 0.0
        self._idlers: list[Thread] = []

    def check(self) -> None:
        now = time.monotonic()
        if now - self._checked < _CHECK_SECONDS:
            return
        interruptions = _interruptions()
        rate = (interruptions - self._interruptions) / (now - self._checked)
        self._checked, self._interruptions = now, interruptions
        if rate < _BUSY_INTERRUPTIONS_PER_SECOND:
            return
        self._calm_at = now + _CALM_SECONDS
        self._idlers = [thread for thread in self._idlers if thread.is_alive()]
        added = torch.get_num_threads() - 1
        while 1 + added * (1 + len(self._idlers)) <= core_count():
            # Python must not exit while the thread is inside torch, so we wait for its team.
            idler = Thread(target=self._idle, args=[has_team := Event()], daemon=True)
            idler.start()
            has_team.wait(_CALM_SECONDS)
            self._idlers.append(idler)

    def _idle(self, has_team: Event) -> None:
        """OpenMP keeps a thread's team until that thread ends."""
        torch.ones(_PARALLEL_SIZE, device="cpu")
        has_team.set()
        while (left := self._calm_at - time.monotonic()) > 0:
            time.sleep(left)


def _interruptions() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


_watch = _Watch()


def share_busy_cores() -> None:
    """Call this between batches. It takes a microsecond."""
    if sys.platform == "linux" and torch.get_num_threads() > 1:
        _watch.check()
