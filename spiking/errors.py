"""The exception for bad input, and helpers that raise it."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class SpikingError(ValueError):
    """Bad input. The message names the cause and the fix, and commands print no traceback."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> SpikingError:
    """The error for a name that is not among `choices`. It suggests the closest match."""
    names = sorted(choices)
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return SpikingError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def import_optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error with the command that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise SpikingError(
            f"This needs {error.name}. In the project's folder, run: pip install '.[{extra}]'"
        ) from error
