"""A paper's models, with a user's settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from spiking.errors import unknown
from spiking.evaluate.plan import named_models
from spiking.models import Classifier
from spiking.models.parameters import check_parameters


def configured(
    names: Iterable[str], seed: int, settings: Mapping[str, Any] | None = None
) -> dict[str, Classifier]:
    """The named models. A setting's key is `MODEL.NAME`, or `NAME` for each model that has it."""
    models = named_models(names, seed)
    for key, value in (settings or {}).items():
        name, _, parameter = key.rpartition(".")
        if name and name not in models:
            raise unknown("model of this run", name, models)
        known = {one: models[one].get_params(deep=False) for one in ([name] if name else models)}
        parameter = parameter.replace("-", "_")
        if not (takers := [one for one in known if parameter in known[one]]):
            raise unknown("parameter", parameter, set().union(*known.values()))
        for one in takers:
            check_parameters(models[one].set_params(**{parameter: value}))
    return models
