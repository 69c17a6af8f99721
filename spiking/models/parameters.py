"""Types for a model's parameters, and the check of values against them."""

import sys
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from spiking.encoders.counts import MAX_COUNT
from spiking.errors import SpikingError

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Counts = Annotated[tuple[Count, ...], Meta(min_length=1)]
Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
NonNegative = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Pruning = Annotated[float, Meta(ge=0, lt=1)]
Bits = Annotated[int, Meta(ge=1, le=16)]
Degrees = Annotated[float, Meta(ge=0, le=180)]
Memory = Annotated[int, Meta(ge=0, le=4096)]
Ceiling = Annotated[int, Meta(ge=1, le=MAX_COUNT)]
Region = Literal["sensor", "crop", "centre", "track"]
Steps = Annotated[int, Meta(ge=1, le=4096)]


def check_parameters(model: Any) -> None:
    """Refuse a parameter whose value does not match its annotation."""
    for name, hint in _hints(model.__class__).items():
        value, options = getattr(model, name), (hint, *get_args(hint))
        classes = [one for one in options if isinstance(one, type) and one not in (int, float)]
        if type(value) in classes:
            continue
        with suppress(TypeError):  # msgspec cannot check every annotation
            try:
                msgspec.convert(_without_numpy(value), hint)
            except msgspec.ValidationError as error:
                words = [get_args(one) for one in options if get_origin(one) is Literal]
                reason = f"Choose from: {', '.join(map(str, *words))}" if words else error
                raise SpikingError(
                    f"The parameter {name} of {type(model).__name__} cannot be {value!r}. {reason}."
                ) from None


@cache
def _hints(model_class: Any) -> dict[str, Any]:
    hints = get_type_hints(model_class.__init__, include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "return"}


def _without_numpy(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(map(_without_numpy, value)) if isinstance(value, tuple | list) else value
