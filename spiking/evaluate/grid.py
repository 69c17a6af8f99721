"""One model at every combination of some settings."""

from collections.abc import Iterable
from itertools import product
from math import prod
from typing import Any

from sklearn.base import clone

from spiking import models
from spiking.errors import SpikingError, unknown
from spiking.evaluate.settings import set_parameter
from spiking.utils.formatting import written

MAX_COMBINATIONS = 1000


def sweep(
    model: str | models.Classifier, name: str | None = None, /, **grid: Iterable[Any]
) -> dict[str, models.Classifier]:
    """Models for `compare`: `sweep("snn", epochs=[5, 10])` gives "snn epochs=5" and so on.

    A Classifier keeps its other settings, and `name` says what to call it.
    """
    base = models.model(model) if isinstance(model, str) else model
    name = name or (model if isinstance(model, str) else type(model).__name__.lower())
    choices = {}
    for parameter, values in grid.items():
        if parameter not in base.get_params(deep=False):
            raise unknown(f"{name} parameter", parameter, base.get_params(deep=False))
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        choices[parameter] = list(values) if is_list else []
        if not choices[parameter]:
            raise SpikingError(f"To sweep {parameter}, give a list of values, not {values!r}.")
    if (count := prod(map(len, choices.values()))) > MAX_COMBINATIONS:
        raise SpikingError(
            f"This sweep has {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. "
            "Give fewer values."
        )
    swept = {}
    for combination in product(*choices.values()):
        settings = dict(zip(choices, combination, strict=True))
        title = " ".join([name, *(f"{key}={written(value)}" for key, value in settings.items())])
        swept[title] = clone(base)
        for parameter, value in settings.items():
            set_parameter(swept[title], parameter, value)
    return swept
