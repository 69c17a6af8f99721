"""Importing on first use, so that a job pays only for the libraries that it needs."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any


class LazyModule:
    """Stands for a module, which is imported when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's variables must not trigger it
            raise AttributeError(name)
        return getattr(import_module(self.__name), name)


def lazy_names(namespace: dict[str, Any], homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, for its submodules and for the names that `homes` lists.

    `homes` maps each submodule to its public names, with spaces between them.
    """
    package = namespace["__name__"]
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def attribute(name: str) -> Any:
        if name in home_of:
            namespace[name] = getattr(import_module(f"{package}.{home_of[name]}"), name)
            return namespace[name]
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return attribute
