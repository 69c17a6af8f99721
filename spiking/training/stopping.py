"""Early stopping, which keeps the weights of the epoch that did best on the validation clips."""

from copy import deepcopy
from typing import Any

from torch import nn

from spiking.utils.epochs import History


def best_epoch(history: History) -> int:
    """The epoch of the highest validation accuracy. The validation loss decides a tie."""
    best = max(history, key=lambda row: (row["validation_accuracy"], -row["validation_loss"]))
    return int(best["epoch"])


class EarlyStopping:
    """Holds the best weights so far. A checkpoint stores it as it does a module."""

    def __init__(self, network: nn.Module, patience: int | None) -> None:
        self.network, self.patience = network, patience
        self._best: dict[str, Any] = {}

    def note(self, history: History) -> None:
        if self.patience and best_epoch(history) == len(history):
            self._best = deepcopy(self.network.state_dict())

    def is_over(self, history: History) -> bool:
        if not (self.patience and history):
            return False
        return len(history) - best_epoch(history) >= self.patience

    def restore_best(self) -> None:
        if self._best:
            self.network.load_state_dict(self._best)

    def state_dict(self) -> dict[str, Any]:
        return self._best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best = state
