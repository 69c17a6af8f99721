"""Training with a warm-up and a decay, over equal batches of augmented samples."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.ranks import Ranks, current_ranks
from spiking.training.checkpoint import resume, write_checkpoint
from spiking.training.contention import share_busy_cores
from spiking.training.distributed import Objective, average_norm_statistics, distributed_objective
from spiking.training.graphs import GraphedStep
from spiking.training.optimizer import make_optimizers
from spiking.training.recipe import Recipe
from spiking.training.sampling import Sampler, Withheld
from spiking.training.stopping import EarlyStopping
from spiking.utils.epochs import Callback, History, Row, followed, wants_to_stop

# Muon's updates have a fixed length, so they need little warming up.
_WARM_UP, _MUON_WARM_UP = 0.1, 0.03


def mixed_precision(device: torch.device) -> Any:
    """bfloat16 on a GPU that has it, and float32 elsewhere."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


class Trainer:
    """Takes optimizer steps. `totals` adds up their mean losses and accuracies on the device.

    `probabilities` are those that the latest step gave each sample's class.
    """

    def __init__(self, network: nn.Module, objective: Objective, recipe: Recipe) -> None:
        learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.device = learned[0].device
        self.objective, self.augmentation = objective, recipe.augmentation
        self.optimizers = make_optimizers(
            learned, recipe.learning_rate, recipe.weight_decay, recipe.muon_rate
        )
        self._peak_rates = torch.tensor([recipe.learning_rate, recipe.muon_rate])
        self.totals = torch.zeros(2, device=self.device)

    def scale_learning_rates(self, lr_scale: float) -> None:
        for optimizer, rate in zip(self.optimizers, self._peak_rates * lr_scale, strict=False):
            for group in optimizer.param_groups:
                group["lr"].fill_(rate.item())

    def step(self, batch: Tensor, targets: Tensor) -> None:
        batch, targets = self.augmentation(batch, targets)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        with mixed_precision(self.device):
            loss, logits = self.objective(batch.float(), targets)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
        self.probabilities = (logits.detach().float().softmax(1) * targets).sum(1)
        accuracy = (logits.argmax(1) == targets.argmax(1)).float().mean()
        self.totals += torch.stack([loss.detach(), accuracy])


def train(
    network: nn.Module,
    objective: Objective,
    samples: Sequence[np.ndarray],
    targets: np.ndarray,
    classes: int,
    recipe: Recipe,
    validate: Callable[[], Row] | None = None,
    callbacks: Sequence[Callback] = (),
    withheld: Withheld | None = None,
) -> History:
    """Train `network` in place, and add the values of `validate` to each epoch's row.

    `targets` holds each sample's class, or else its probability of each class. Within `torchrun`,
    every rank passes the same samples, and takes its share of each batch.
    """
    ranks = current_ranks()
    batches = math.ceil(len(samples) / recipe.batch_size)
    batch_size = math.ceil(len(samples) / batches)
    if batch_size < ranks.size:
        raise SpikingError(
            f"{ranks.size} processes cannot share batches of {batch_size}. Raise batch_size."
        )
    share = ranks.share(batch_size)
    part = (share.stop - share.start) / batch_size
    if ranks.size > 1:
        objective = distributed_objective(network, objective, part * ranks.size)
        recipe = replace(recipe, graphs=False)
    trainer = Trainer(network, objective, recipe)
    # Not an attribute of the trainer: in a reference cycle, the graph could be freed during a later
    # capture, which CUDA forbids.
    is_graphed = recipe.graphs and trainer.device.type == "cuda"
    step = GraphedStep(trainer.step) if is_graphed else trainer.step
    fetch = _fetcher(samples, trainer.device)
    labels = torch.as_tensor(targets, device=trainer.device)
    if labels.ndim == 1:
        labels = nn.functional.one_hot(labels.long(), classes).float()
    sampler = Sampler(len(samples), recipe.focus, ranks).to(trainer.device)
    stopping = EarlyStopping(network, recipe.patience)
    withheld = withheld or Withheld(0, dict)
    parts = [network, sampler, stopping, withheld, *trainer.optimizers]
    history = _resumed(recipe.checkpoint, parts, ranks)
    checkpoint = recipe.checkpoint if ranks.is_first else None

    def train_epoch(epoch: int) -> Row:
        # Each epoch has its own seed, so that a resumed training draws what an unbroken one would.
        draws = np.random.default_rng([recipe.seed, epoch])
        torch.manual_seed(draws.integers(2**63).item() + ranks.own)
        sampler.usable = len(samples) - withheld.count_at(epoch / recipe.epochs)
        _set_training(network)
        trainer.totals.zero_()
        for index, chosen in enumerate(sampler.batches(epoch, batches, batch_size, draws)):
            progress = (epoch * batches + index + 0.5) / (recipe.epochs * batches)
            trainer.scale_learning_rates(_schedule(progress, recipe))
            share_busy_cores()
            step(fetch(chosen), labels[chosen])
            sampler.note(chosen, trainer.probabilities)
        loss, accuracy = (trainer.totals / batches).tolist()
        loss, accuracy = ranks.total([loss / ranks.size, accuracy * part])
        if not math.isfinite(loss):
            raise SpikingError(f"Training diverged in epoch {epoch + 1}. Lower the learning_rate.")
        if ranks.size > 1:
            average_norm_statistics(network)
        network.eval()
        row = {"epoch": epoch + 1, "loss": loss, "accuracy": accuracy}
        return row | (validate() if validate else {})

    def rows() -> Iterator[Row]:
        while len(history) < recipe.epochs and not stopping.is_over(history):
            history.append(train_epoch(len(history)))
            stopping.note(history)
            if checkpoint is not None:
                write_checkpoint(checkpoint, parts, history)
            yield history[-1]

    def stops_any_rank(row: Row) -> bool:
        return any(ranks.total([wants_to_stop(callbacks, row)]))

    for row in history:  # so that a resumed training's log is whole
        wants_to_stop(callbacks, row)
    followed(rows(), recipe.epochs, [stops_any_rank])
    stopping.restore_best()
    network.eval().zero_grad()
    withheld.count_at(1)
    if checkpoint is not None:
        checkpoint.unlink()
    return history


def _set_training(network: nn.Module) -> None:
    """A frozen batch norm keeps its statistics too."""
    for layer in network.train().modules():
        is_norm = isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d)
        if is_norm and layer.affine and not any(one.requires_grad for one in layer.parameters()):
            layer.eval()


def _resumed(path: Path | None, parts: Sequence[Any], ranks: Ranks) -> History:
    history = resume(path, parts) if path and path.exists() else []
    if ranks.total([len(history)]) != [len(history) * ranks.size]:
        raise SpikingError(f"Not every process sees {path}. Keep checkpoints in a shared folder.")
    return history


def _schedule(progress: float, recipe: Recipe) -> float:
    warm_up = _MUON_WARM_UP if recipe.muon_rate else _WARM_UP
    if progress < warm_up:
        return progress / warm_up
    done = (progress - warm_up) / (1 - warm_up)
    return 1 - done if recipe.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2


def _fetcher(samples: Sequence[np.ndarray], device: torch.device) -> Callable[[Tensor], Tensor]:
    """Assemble batches on the GPU if it has room for every sample, and else on the host."""

    def from_host(chosen: Tensor) -> Tensor:
        return torch.from_numpy(np.stack([samples[i] for i in chosen.tolist()])).to(device)

    size = len(samples) * samples[0].nbytes
    if device.type != "cuda" or size > torch.cuda.mem_get_info(device)[0] / 4:
        return from_host
    resident = torch.cat([from_host(part) for part in torch.arange(len(samples)).split(256)])
    return resident.__getitem__
