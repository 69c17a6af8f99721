"""The error for input that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class SpikingError(ValueError):
    """Bad input. The message names the cause and the fix; the command line prints it alone."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> SpikingError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    names = sorted(choices)
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return SpikingError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def import_optional(module: str, extra: str) -> ModuleType:
    """Import a package that comes with an extra, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise SpikingError(
            f"This needs {error.name}. In the project's folder, run: pip install '.[{extra}]'"
        ) from error
