"""The processes, or ranks, that share one training under `torchrun`. Otherwise there is one."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import NamedTuple

from spiking.utils.progress import console

# The others wait while the first rank encodes. If one dies, torchrun ends them all.
_LONGEST_WAIT = timedelta(days=1)


class Ranks(NamedTuple):
    """This process's number, and how many there are. All must make the same calls in turn."""

    own: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        """The first rank alone writes files and prints."""
        return self.own == 0

    def share(self, count: int) -> slice:
        """This rank's part of `count` items. Each is in exactly one part, with no padding."""
        return slice(count * self.own // self.size, count * (self.own + 1) // self.size)

    def total(self, values: Sequence[float]) -> list[float]:
        """Each value, summed over the ranks."""
        if self.size == 1:
            return list(values)
        import torch

        sums = torch.tensor(values, dtype=torch.float64)
        torch.distributed.all_reduce(sums)
        return sums.tolist()

    def accuracy(self, count: int, hits: Callable[[slice], int]) -> float:
        """Over `count` clips, given a function that counts the right answers in a part of them."""
        part = self.share(count)
        return self.total([hits(part) if part.stop > part.start else 0])[0] / count

    @contextmanager
    def first_goes_first(self) -> Iterator[None]:
        """The others wait at the start, and so find what the first has put in the cache."""
        if not self.is_first:
            self.total([0])
        yield
        if self.is_first:
            self.total([0])


_ALONE = Ranks()
_current = ContextVar("ranks", default=_ALONE)


def current_ranks() -> Ranks:
    return _current.get()


@contextmanager
def torchrun() -> Iterator[Ranks]:
    """Within this, the processes that `torchrun` started share each `fit` of a torch model.

    In a process that it did not start, nothing changes.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ or current_ranks().size > 1:
        yield current_ranks()
        return
    import torch
    from torch import distributed

    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=_LONGEST_WAIT)
    ranks = Ranks(distributed.get_rank(), distributed.get_world_size())
    token, was_quiet = _current.set(ranks), console.quiet
    console.quiet = was_quiet or not ranks.is_first
    try:
        yield ranks
        ranks.total([0])  # none leaves while another still needs it
    finally:
        console.quiet = was_quiet
        _current.reset(token)
        distributed.destroy_process_group()
