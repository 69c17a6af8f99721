"""Parsing model names, `--set`, `--sweep` and `--tune`."""

import json
import re
import runpy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spiking.cli.options import parse_duration
from spiking.errors import SpikingError, unknown

if TYPE_CHECKING:
    from spiking.models import Classifier

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def configured_models(
    names: str, seed: int, settings: Sequence[str] | None, sweeps: Sequence[str] | None = None
) -> dict[str, "Classifier"]:
    """Build the models in `names`, such as "snn,cnn", and apply the settings and sweeps."""
    from spiking.evaluate.request import named_models
    from spiking.evaluate.settings import configure, targets
    from spiking.evaluate.sweeps import sweep

    values, swept = dict(assignments(settings)), list(assignments(sweeps))
    models = named_models(names, seed)
    configure(models, values)
    grids: dict[str, dict[str, list[Any]]] = {name: {} for name in models}
    for key, value in swept:
        choices = value if isinstance(value, list) else [value]
        for name, parameter in targets(models, key):
            grids[name].setdefault(parameter, []).extend(choices)
    configured: dict[str, Classifier] = {}
    for name, model in models.items():
        configured |= sweep(model, name, **grids[name])
    return configured


def tuned_values(given: Sequence[str] | None) -> dict[str, Any]:
    """Parse each KEY=A,B into a list, and each KEY=LOW..HIGH into a range of plain numbers."""
    tuned: dict[str, Any] = {}
    for assignment in given or ():
        key, _, text = (part.strip() for part in assignment.partition("="))
        if ends := re.fullmatch(r"(-?[\d.][^/,]*?)\.\.([^/,]+)", text):
            tuned[key] = "..".join(str(parse_value(end, key)) for end in ends.groups())
        else:
            ((_, value),) = assignments([assignment])
            tuned[key] = value if isinstance(value, list) else [value]
    return tuned


def assignments(given: Sequence[str] | None) -> Iterator[tuple[str, Any]]:
    """Parse each KEY=VALUE."""
    for assignment in given or ():
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not text:
            raise SpikingError(f"{assignment!r} has no value. Write it like {key}=5.")
        if re.match(r"[^=\"]*[, ] *[\w.-]+=", text):
            raise SpikingError(f"{assignment!r} is several settings. Repeat the option for each.")
        value = parse_value(text, key.replace("-", "_"))
        yield key, _neurons_in(value) if key.rpartition(".")[2] == "neuron" else value


def parse_value(text: str, parameter: str = "") -> Any:
    """Parse JSON in which quotes around words and brackets around a list are optional.

    A parameter whose name ends in `_us` also takes times such as 10ms.
    """
    items = _items(text, parameter)
    return items[0] if len(items) == 1 and not text.rstrip().endswith(",") else items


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


def _neurons_in(value: Any) -> Any:
    """Only the command line runs a FILE.py:CLASS. A model file holds the traced step instead."""
    if isinstance(value, list):
        return list(map(_neurons_in, value))
    if ".py" not in str(value):
        return value
    path, _, name = value.rpartition(":")
    if not Path(path).is_file():
        raise SpikingError(f"{value} is not in a file that exists. Write neuron=FILE.py:CLASS.")
    names = {k: v for k, v in runpy.run_path(path).items() if callable(v)}
    if name not in names:
        raise unknown(f"class in {path}", name, names)
    return names[name]
