"""What a comparison is asked to do: its data, its models and its options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from spiking.data import Dataset
from spiking.energy import DEFAULT_HARDWARE, hardware_named
from spiking.errors import SpikingError
from spiking.models import Classifier, model
from spiking.models.parameters import check_parameters

Models = str | Iterable[str] | Mapping[str, Classifier | str]

USUAL_TRIALS = 20
MAX_SEEDS, MAX_TRIALS = 100, 1000


@dataclass(frozen=True)
class Request:
    """The arguments of `compare`, with the data open and the models made.

    With `is_trained`, the models are only tested, and `model_files` has those that came from files.
    `data_digest` is that of the data of an earlier run, which this one repeats. `validation` is as
    for `make_folds`, for a paper whose protocol has it.
    """

    data: Dataset
    models: dict[str, Classifier]
    test: Dataset | None = None
    folds: int | None = None
    seed: int = 0
    seeds: int = 1
    tune: Mapping[str, Any] = field(default_factory=dict)
    trials: int = USUAL_TRIALS
    costs: bool = True
    hardware: str = DEFAULT_HARDWARE
    is_trained: bool = False
    model_files: Mapping[str, Path] = field(default_factory=dict)
    data_digest: str | None = None
    validation: bool = False

    def __post_init__(self) -> None:
        hardware_named(self.hardware)
        for name, most in (("seeds", MAX_SEEDS), ("trials", MAX_TRIALS)):
            count = getattr(self, name)
            if not isinstance(count, int | np.integer) or not 1 <= count <= most:
                raise SpikingError(f"{name} is a number from 1 to {most:,}, not {count!r}.")


def named_models(models: Models, seed: int) -> dict[str, Classifier]:
    """Validate the models and return them by name. Those given as names get `seed`."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise SpikingError(f"The seed must be an integer from 0 to 2**32 - 1, not {seed!r}.")
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",") if name.strip()]
    if not isinstance(models, Mapping):
        names = list(models) if isinstance(models, Iterable) else [models]
        if not all(isinstance(name, str) for name in names):
            raise SpikingError('Give models as names, or name each one: {"mine": classifier}.')
        # NAME=MODEL gives a model a name of the user's.
        models = {one.partition("=")[0].strip(): one.rpartition("=")[2].strip() for one in names}
        if len(models) < len(names):
            raise SpikingError(f"A model is named twice in {', '.join(names)}. Name each once.")
    if not models:
        raise SpikingError("There are no models to compare. Name one or more, such as snn,cnn.")
    named = {}
    for name, given in models.items():
        untrained = model(given) if isinstance(given, str) else given
        if not isinstance(untrained, Classifier):
            raise SpikingError(
                f"{name} is a {type(given).__name__}, not a model. Make one with spiking.model."
            )
        if isinstance(given, str) and "seed" in untrained.get_params():
            untrained.set_params(seed=seed)
        check_parameters(untrained)
        named[str(name)] = untrained
    return named
