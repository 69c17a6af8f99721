import gc
import weakref

import numpy as np
import pytest
import torch

from spiking import SpikingError
from spiking.training import Recipe, loop
from spiking.training.checkpoint import resume, write_checkpoint


def test_a_finished_training_is_freed_without_the_garbage_collector(monkeypatch):
    """Otherwise its CUDA graph could be collected in the middle of the next capture."""
    trainers = []

    class Watched(loop.Trainer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            trainers.append(weakref.ref(self))

    def objective(batch, targets):
        logits = network(batch.flatten(1))
        return torch.nn.functional.cross_entropy(logits, targets), logits

    monkeypatch.setattr(loop, "Trainer", Watched)
    network, samples = torch.nn.Linear(8, 2), np.ones((4, 2, 2, 1, 2), np.uint8)
    arguments = network, objective, samples, np.arange(4) % 2, 2, Recipe(1, 2, graphs=True)
    loop.train(*arguments)  # torch's first-use imports keep the calling frames alive
    gc.disable()
    try:
        loop.train(*arguments)
        assert trainers[-1]() is None
    finally:
        gc.enable()


def test_a_checkpoint_with_zeroed_weights_is_refused(tmp_path):
    network, path = torch.nn.Linear(100, 100), tmp_path / "a.checkpoint"
    write_checkpoint(path, [network], [{"epoch": 1}])
    assert resume(path, [network]) == [{"epoch": 1}]
    content = path.read_bytes()
    path.write_bytes(content[:10_000] + bytes(100) + content[10_100:])
    with pytest.raises(SpikingError, match="is damaged"):
        resume(path, [network])
