"""Data-parallel training under `torchrun`. Outside it, there is a single rank."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import NamedTuple

from spiking.utils.progress import console

# The others wait while the first rank encodes. If one dies, torchrun ends them all.
_TIMEOUT = timedelta(days=1)


class Ranks(NamedTuple):
    """This process's rank, `own`, and the world `size`. All ranks must make the same calls."""

    own: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0, the only one that writes files and prints."""
        return self.own == 0

    def share(self, count: int) -> slice:
        """This rank's shard of `count` items. The shards are disjoint and unpadded."""
        return slice(count * self.own // self.size, count * (self.own + 1) // self.size)

    def total(self, values: Sequence[float]) -> list[float]:
        """Sum each value over all ranks."""
        if self.size == 1:
            return list(values)
        import torch

        sums = torch.tensor(values, dtype=torch.float64)
        torch.distributed.all_reduce(sums)
        return sums.tolist()

    def accuracy(self, count: int, hits: Callable[[slice], int]) -> float:
        """The accuracy on `count` clips, where `hits` counts the correct answers in a shard."""
        part = self.share(count)
        return self.total([hits(part) if part.stop > part.start else 0])[0] / count

    @contextmanager
    def first_goes_first(self) -> Iterator[None]:
        """Run the block on rank 0 before the other ranks, so that they find its cache entries."""
        if not self.is_first:
            self.total([0])
        yield
        if self.is_first:
            self.total([0])


_SINGLE_PROCESS = Ranks()
_current = ContextVar("ranks", default=_SINGLE_PROCESS)


def current_ranks() -> Ranks:
    return _current.get()


@contextmanager
def torchrun() -> Iterator[Ranks]:
    """A context in which the processes that `torchrun` started share each `fit` of a torch model.

    It has no effect in a process that `torchrun` did not start.

    Yields
    ------
    Ranks
        Use its `is_first` to save and print from one process only.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ or current_ranks().size > 1:
        yield current_ranks()
        return
    # Imported any later, as by an optimizer, this module would keep the process group as a default
    # argument. The group's threads would then outlive it, and could abort the interpreter's exit.
    import torch.distributed.nn
    from torch import distributed

    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=_TIMEOUT)
    ranks = Ranks(distributed.get_rank(), distributed.get_world_size())
    token, was_quiet = _current.set(ranks), console.quiet
    console.quiet = was_quiet or not ranks.is_first
    try:
        yield ranks
        ranks.total([0])  # a barrier, so that no rank exits early
    finally:
        console.quiet = was_quiet
        _current.reset(token)
        distributed.destroy_process_group()
