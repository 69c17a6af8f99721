"""Choosing the samples of each batch: all in turn, or more often those that are still in doubt."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, distributed, nn

from spiking.ranks import Ranks

# The chances are worked out again after this many batches, or after this share of a long epoch.
_ROUND_BATCHES, _MOST_ROUNDS = 64, 32
# Withheld samples join the training when this share of it is done.
_RELEASE = 0.75


class Withheld:
    """The last `count` samples are not learned until `measure` has used them, late in a training.

    `values` then holds its result. A checkpoint stores this as it does a module.
    """

    def __init__(self, count: int, measure: Callable[[], dict[str, float]]) -> None:
        self._count, self._measure = count, measure
        self.values: dict[str, float] = {}

    def count_at(self, progress: float) -> int:
        """The number that are still withheld, at this share of the training."""
        if progress >= _RELEASE and self._count and not self.values:
            self.values = self._measure()
        return 0 if self.values else self._count

    def state_dict(self) -> dict[str, float]:
        return self.values

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.values = state


class Sampler(nn.Module):
    """After the first epoch, the share `focus` of the draws goes to the samples in doubt.

    A sample is in doubt if its class was given less probability than usual, but still some. One
    with a wrong label gets almost none, and so is not drawn more often.
    """

    def __init__(self, count: int, focus: float, ranks: Ranks) -> None:
        super().__init__()
        self.focus, self.ranks = focus, ranks
        self.usable = count  # only so many of the first samples are drawn
        self.probabilities = nn.Buffer(torch.zeros(count))
        self._latest = nn.Buffer(torch.full((count,), -1.0), persistent=False)

    def batches(
        self, epoch: int, count: int, size: int, draws: np.random.Generator
    ) -> Iterator[Tensor]:
        """This rank's share of each of an epoch's batches."""
        # The first few samples repeat, to fill the last batch.
        shuffled = np.resize(draws.permutation(self.usable), (count, size))
        rounds = min(-(-count // _ROUND_BATCHES), _MOST_ROUNDS) if self.focus and epoch else 1
        for order in np.array_split(shuffled, rounds):
            if self.focus and epoch:
                order = self._focused(order.size, draws).reshape(order.shape)
            yield from torch.as_tensor(order[:, self.ranks.share(size)], device=self._latest.device)
            if self.focus:
                self._merge_latest()

    def note(self, chosen: Tensor, probabilities: Tensor) -> None:
        """Keep the probability that the network gave each chosen sample's class."""
        if self.focus:
            self._latest.scatter_reduce_(0, chosen, probabilities, "amin", include_self=False)

    def _merge_latest(self) -> None:
        if self.ranks.size > 1:
            distributed.all_reduce(self._latest, distributed.ReduceOp.MAX)
        self.probabilities.copy_(self._latest.where(self._latest >= 0, self.probabilities))
        self._latest.fill_(-1)

    def _focused(self, count: int, draws: np.random.Generator) -> np.ndarray:
        known = self.probabilities[: self.usable].cpu().double().numpy()
        doubts = known * np.maximum(np.median(known) - known, 0) + 1e-12
        ends = np.cumsum(1 - self.focus + self.focus * doubts / doubts.mean())
        # Evenly spaced draws give each sample its due, with less luck than independent ones.
        places = (np.arange(count) + draws.random()) * (ends[-1] / count)
        return draws.permutation(ends[:-1].searchsorted(places))
