"""Parameter sweeps."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from sklearn.base import clone

from spiking.errors import SpikingError, unknown
from spiking.evaluate.settings import set_parameter
from spiking.models import Classifier
from spiking.models import model as make_model
from spiking.utils.formatting import format_settings

MAX_COMBINATIONS = 1000


def sweep(
    model: str | Classifier, name: str | None = None, /, **grid: Iterable[Any]
) -> dict[str, Classifier]:
    """Make a copy of a model for every combination of parameter values.

    Parameters
    ----------
    model : str or Classifier
        A model name, or a model whose other parameters are kept.
    name : str, optional
        The prefix of the keys. By default it is the model's name.
    **grid : iterable
        The values of each parameter, up to 1,000 combinations in all.

    Returns
    -------
    dict of str to Classifier
        Untrained models, ready for `compare`.

    Examples
    --------
    >>> list(spiking.sweep("snn", epochs=[5, 10]))
    ['snn epochs=5', 'snn epochs=10']
    """
    base = make_model(model) if isinstance(model, str) else model
    name = name or (model if isinstance(model, str) else type(model).__name__.lower())
    choices = {}
    for parameter, values in grid.items():
        if parameter not in base.get_params(deep=False):
            raise unknown(f"{name} parameter", parameter, base.get_params(deep=False))
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        choices[parameter] = list(values) if is_list else []
        if not choices[parameter]:
            raise SpikingError(f"To sweep {parameter}, give a list of values, not {values!r}.")
    swept = {}
    for settings in combinations(choices):
        title = f"{name} {format_settings(settings)}".rstrip()
        swept[title] = clone(base)
        for parameter, value in settings.items():
            set_parameter(swept[title], parameter, value)
    return swept


def combinations(choices: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every way to take one value of each parameter."""
    if (count := prod(map(len, choices.values()))) > MAX_COMBINATIONS:
        raise SpikingError(
            f"These values give {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. "
            "Give fewer values."
        )
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
