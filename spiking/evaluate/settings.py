"""Applying user settings, keyed by `MODEL.NAME` or `NAME`, to models."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from spiking.errors import SpikingError, unknown
from spiking.models import Classifier
from spiking.models.parameters import check_parameters


def configure(models: Mapping[str, Classifier], settings: Mapping[str, Any]) -> None:
    """Set the models' parameters, and check them. `MODEL.NAME` overrides a bare `NAME`."""
    for key in sorted(settings, key=lambda key: "." in key):
        for name, parameter in targets(models, key):
            set_parameter(models[name], parameter, settings[key])


def targets(models: Mapping[str, Classifier], key: str) -> Iterator[tuple[str, str]]:
    """Resolve a key to `(model name, parameter)` pairs. `NAME` matches every model that has it."""
    name, _, parameter = key.rpartition(".")
    # A model's name also stands for each row of its sweep.
    matching = [one for one in models if name in ("", one) or one.startswith(f"{name} ")]
    if not matching:
        raise SpikingError(
            f"{key} is for {name}, which is not among the models of this run: {', '.join(models)}."
        )
    parameter = parameter.replace("-", "_")
    known = {
        one: models[one].get_params(deep=False) for one in ([name] if name in models else matching)
    }
    if not any(parameter in own for own in known.values()):
        raise unknown(f"{' or '.join(known)} parameter", parameter, set().union(*known.values()))
    return ((one, parameter) for one in known if parameter in known[one])


def set_parameter(model: Classifier, parameter: str, value: Any) -> None:
    """Set and validate a parameter. A scalar is accepted for a list of one."""
    try:
        check_parameters(model.set_params(**{parameter: value}))
    except SpikingError as error:
        with suppress(SpikingError):
            return check_parameters(model.set_params(**{parameter: (value,)}))
        if isinstance(value, list) and value:
            with suppress(SpikingError):
                check_parameters(model.set_params(**{parameter: value[0]}))
                error.args = (f"{error} To try each value, use compare's --sweep.",)
        raise
