"""Models as the command line gives them: names, `--set` and `--sweep`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from spiking.cli.options import parse_duration
from spiking.errors import SpikingError, unknown
from spiking.evaluate.grid import sweep
from spiking.evaluate.plan import named_models
from spiking.models import Classifier
from spiking.models.parameters import check_parameters

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def configured_models(
    names: str, seed: int, settings: Sequence[str] | None, sweeps: Sequence[str] | None = None
) -> dict[str, Classifier]:
    """The models in `names`, such as "snn,cnn", with their settings checked."""
    models = named_models(names, seed)
    for name, parameter, text in _assignments(settings, models):
        _set(models[name], parameter, parse_value(text, parameter))
    grids: dict[str, dict[str, list[Any]]] = {name: {} for name in models}
    for name, parameter, text in _assignments(sweeps, models):
        grids[name].setdefault(parameter, []).extend(_sweep_values(text, parameter))
    configured: dict[str, Classifier] = {}
    for name, model in models.items():
        configured |= sweep(model, name, **grids[name])
    return configured


def parse_value(text: str, parameter: str = "") -> Any:
    """JSON, in which quotes around words and brackets around a list may be left out.

    A parameter whose name ends in `_us` also takes times such as 10ms.
    """
    items = _items(text, parameter)
    return items[0] if len(items) == 1 and not text.rstrip().endswith(",") else items


def _set(model: Classifier, parameter: str, value: Any) -> None:
    takes_list = isinstance(model.get_params(deep=False)[parameter], tuple | list)
    if takes_list and not isinstance(value, list | None):
        value = [value]
    try:
        check_parameters(model.set_params(**{parameter: value}))
    except SpikingError as error:
        if takes_list or not isinstance(value, list):
            raise
        raise SpikingError(f"{error} To try each value, use compare's --sweep.") from error


def _sweep_values(text: str, parameter: str) -> list[Any]:
    values = parse_value(text, parameter)
    return values if isinstance(values, list) else [values]


def _items(text: str, parameter: str) -> list[Any]:
    def as_json(token: re.Match[str]) -> str:
        word = token[0].strip()
        if word in ("(", ")"):
            return "[" if word == "(" else "]"
        return word if word.startswith('"') else json.dumps(_scalar(word, parameter))

    with suppress(json.JSONDecodeError):
        return list(json.loads(f"[{text}]"))
    tokens = r'"(?:[^"\\]|\\.)*"|[()]|[^\s,\[\]()][^,\[\]()]*'
    try:
        return list(json.loads(re.sub(tokens, as_json, re.sub(r",\s*(?=[])])", "", f"[{text}]"))))
    except json.JSONDecodeError as error:
        raise SpikingError(
            f"Cannot read {text!r} as a value of {parameter}. Write it like 5, 0.1, true, a word "
            'or [16,32], and put text that holds commas or brackets in "double quotes".'
        ) from error


def _scalar(word: str, parameter: str) -> Any:
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    is_time = parameter.endswith("_us") and re.match(r"[\d.]", word)
    return parse_duration(word) if is_time else word.strip("'")


def _assignments(
    given: Sequence[str] | None, models: Mapping[str, Classifier]
) -> Iterator[tuple[str, str, str]]:
    """(model, parameter, value) for each model that each MODEL.NAME=VALUE applies to."""
    for assignment in given or ():
        target, _, text = assignment.partition("=")
        name, _, parameter = target.strip().rpartition(".")
        if not text.strip():
            raise SpikingError(f"{assignment!r} has no value. Write it like snn.epochs=5.")
        if name and name not in models:
            raise SpikingError(
                f"{assignment!r} is for {name}, which is not among the models of this run: "
                f"{', '.join(models)}."
            )
        parameter = parameter.replace("-", "_")
        known = {one: models[one].get_params(deep=False) for one in ([name] if name else models)}
        if not (takers := [one for one in known if parameter in known[one]]):
            raise unknown(
                f"{' or '.join(known)} parameter", parameter, set().union(*known.values())
            )
        yield from ((one, parameter, text) for one in takers)
