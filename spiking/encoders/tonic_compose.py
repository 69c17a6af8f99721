"""Making tonic's `Compose` call an encoder on a clip with no events.

`Compose` returns as soon as the events are empty (https://github.com/neuromorphs/tonic/issues/292),
so a batch would get an event array among its frames. A transform has no way to prevent that, so
`Compose.__call__` is wrapped. Pipelines without an encoder behave as before.
"""

import sys
from collections.abc import Iterator
from functools import cache
from itertools import dropwhile
from typing import Any


def encode_empty_clips(encoder_class: type) -> None:
    """Wrap `Compose`, once, if the program has imported tonic."""
    if compose_class := getattr(sys.modules.get("tonic.transforms"), "Compose", None):
        _wrap(compose_class, encoder_class)


@cache
def _wrap(compose_class: Any, encoder_class: type) -> None:
    original = compose_class.__call__

    def flattened(step: Any) -> Iterator[Any]:
        if isinstance(step, compose_class):
            for inner in step.transforms:
                yield from flattened(inner)
        else:
            yield step

    def call(compose: Any, events: Any) -> Any:
        result = original(compose, events)
        if getattr(getattr(result, "dtype", None), "names", None) and not len(result):
            for step in dropwhile(lambda s: not isinstance(s, encoder_class), flattened(compose)):
                result = step(result)
        return result

    compose_class.__call__ = call
