"""The values that tuning may try: a grid of lists, or ranges that Optuna samples."""

import re
from collections.abc import Generator, Iterable, Mapping
from typing import Any, NamedTuple

from sklearn.base import clone

from spiking.errors import SpikingError, import_optional
from spiking.evaluate.settings import set_parameter, targets
from spiking.evaluate.sweeps import combinations
from spiking.models import Classifier

Settings = dict[str, Any]

_NUMBER = r"\s*(-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)\s*"
# A range that spans this ratio or more is sampled evenly in its logarithm.
_LOG_RATIO = 10
# Optuna's first trials are random. Its own default of ten would be most of a short search.
_RANDOM_SHARE = 0.3


class Range(NamedTuple):
    """Both ends are included. They are integers if the parameter takes only those."""

    low: float
    high: float


Space = dict[str, list[Any] | Range]


def search_spaces(models: Mapping[str, Classifier], tune: Mapping[str, Any]) -> dict[str, Space]:
    """Each tuned model's checked values. `MODEL.NAME` overrides a bare `NAME`."""
    spaces: dict[str, Space] = {}
    for key in sorted(tune, key=lambda key: "." in key):
        for name, parameter in targets(models, key):
            spaces.setdefault(name, {})[parameter] = _values(models[name], parameter, tune[key])
    for space in spaces.values():
        next(candidates(space, 1, 0))  # refuses a huge grid, or ranges without Optuna
    return spaces


def candidates(
    space: Space, trials: int, seed: int
) -> Generator[list[Settings], list[float | None], None]:
    """Yield batches of settings, and be sent their accuracies. A grid is one batch."""
    if not any(isinstance(values, Range) for values in space.values()):
        yield combinations(space)
        return
    optuna = import_optional("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    random_trials = max(round(_RANDOM_SHARE * trials), 2)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=random_trials)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for _ in range(trials):
        trial = study.ask()
        (accuracy,) = yield [{name: _suggest(trial, name, one) for name, one in space.items()}]
        study.tell(trial, accuracy or 0.0)


def _suggest(trial: Any, name: str, values: list[Any] | Range) -> Any:
    if not isinstance(values, Range):
        return values[trial.suggest_categorical(name, range(len(values)))]
    low, high = values
    is_log = low > 0 and high >= _LOG_RATIO * low
    if isinstance(low, int):
        return trial.suggest_int(name, low, high, log=is_log)
    # Three digits are enough, and can be copied into a command.
    return min(max(float(f"{trial.suggest_float(name, low, high, log=is_log):.3g}"), low), high)


def _values(model: Classifier, parameter: str, given: Any) -> list[Any] | Range:
    if parameter == "seed":
        raise SpikingError("A seed is luck, so it cannot be tuned. For repeats, use --seeds.")
    values: list[Any] | Range = []
    if isinstance(given, str) and (ends := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", given)):
        values = _range(model, parameter, float(ends[1]), float(ends[2]))
    elif isinstance(given, Iterable) and not isinstance(given, str):
        values = list(given)
    if not values:
        raise SpikingError(
            f"To tune {parameter}, give a list of values or a range such as 0.001..0.1, not "
            f"{given!r}."
        )
    for value in values:
        set_parameter(clone(model), parameter, value)
    return values


def _range(model: Classifier, parameter: str, low: float, high: float) -> Range:
    if low >= high:
        raise SpikingError(f"The range of {parameter} must rise, but it is {low:g}..{high:g}.")
    try:
        set_parameter(clone(model), parameter, low)
    except SpikingError:
        if low.is_integer() and high.is_integer():
            return Range(int(low), int(high))
    return Range(low, high)
