"""The settings of a training."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from spiking.training.augment import Augmentation

Schedule = Literal["cosine", "linear"]


@dataclass(frozen=True)
class Recipe:
    """How to train. `graphs` needs a step that never waits for a result on the GPU."""

    epochs: int
    batch_size: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    augmentation: Augmentation = field(default_factory=Augmentation)
    seed: int = 0
    graphs: bool = False
    checkpoint: Path | None = None
    muon_rate: float = 0.0
    schedule: Schedule = "cosine"
    focus: float = 0.0
    patience: int | None = None
