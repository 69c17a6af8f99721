"""Hashing the source code that a model imports, directly or indirectly."""

import ast
import inspect
import os
import struct
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from secrets import token_hex
from types import FunctionType, ModuleType
from typing import NamedTuple

from spiking.errors import SpikingError
from spiking.utils.hashing import digest, source_digest

# A run's key covers these in other ways: this library by its source, and the rest by version.
_COVERED = {"builtins", "spiking", "numpy", "numba", "scipy", "sklearn", "torch"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))

_first_seen: dict[str, tuple[ModuleSpec | None, str]] = {}


class Sources(NamedTuple):
    """`digest` covers all of a model's code. `modules` hashes each module as it is loaded."""

    digest: str
    modules: dict[str, str]


def model_sources(model_class: type) -> Sources:
    """Follow the imports of a model's modules, including those inside functions.

    The model's own package and each installed package that it imports are hashed whole. If the
    class is not defined in a file, as in a notebook, the digest is random.
    """
    try:
        return _follow_imports(model_class)
    except (TypeError, OSError):
        return Sources(token_hex(12), {})


def _follow_imports(model_class: type) -> Sources:
    classes = [one for one in model_class.__mro__ if _top_level(one.__module__) not in _COVERED]
    pending = [(one.__module__, Path(inspect.getfile(one))) for one in classes]
    pending = [(name, file) for name, file in pending if not _is_standard(file)]
    own = {_top_level(name) for name, _ in pending}
    packages = {file.parent for _, file in pending if file.with_name("__init__.py").exists()}
    pending += [found for name, _ in pending for found in _locate(name)]
    files: dict[str, Path] = {}
    installed = set()
    while pending:
        name, file = pending.pop()
        if _is_installed(file) and _top_level(name) not in own:
            installed.add(_installed_root(name, file))
        elif name not in files and not _is_standard(file):
            files[name] = file
            pending += [found for one in set(_imports(name, file)) for found in _locate(one)]
    modules = {name: _loaded_digest(name, files[name]) for name in sorted(files)}
    on_disk = source_digest([*files.values(), *packages])
    return Sources(digest(modules, on_disk, sorted(map(_installed_digest, installed))), modules)


def check_loaded(modules: Mapping[str, str]) -> None:
    """Raise if this process has imported another version of one of `Sources.modules`."""
    for name in modules.keys() - {"__main__"}:  # a Dask worker has its own __main__
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and _loaded_digest(name, Path(file)) != modules[name]:
            raise SpikingError(
                f"{file} is not the version that the comparison started with. Restart Python and "
                "any Dask workers, then run it again."
            )


def _loaded_digest(name: str, file: Path) -> str:
    """Hash the code that runs, which is not the file's if that was edited after its import."""
    if (module := sys.modules.get(name)) is None:
        return source_digest([file])
    spec = module.__spec__  # a reload replaces it
    if name not in _first_seen or _first_seen[name][0] is not spec:
        _first_seen[name] = spec, source_digest([_outdated_bytecode(spec, file) or file])
    return _first_seen[name][1]


def _outdated_bytecode(spec: ModuleSpec | None, file: Path) -> Path | None:
    """An import renews the bytecode, so an outdated one means that the file was edited since."""
    if sys.dont_write_bytecode or not (spec and spec.cached):
        return None
    bytecode, status = Path(spec.cached), file.stat()
    if not (bytecode.is_file() and os.access(bytecode.parent, os.W_OK)):
        return None
    # PEP 552: a magic number, flags (0 if checked by time), and the source's time and size.
    flags, *stamp = struct.unpack_from("<4x3I", bytecode.read_bytes().ljust(16))
    return bytecode if not flags and stamp != [int(status.st_mtime), status.st_size] else None


@cache
def _installed_digest(path: Path) -> str:
    return source_digest([path])


def _imports(name: str, file: Path) -> Iterator[str]:
    """Yield the dotted names that a module may import. Some are attributes, not modules."""
    package = name if file.name == "__init__.py" else name.rpartition(".")[0]
    with suppress(SyntaxError, ValueError):  # such as a compiled extension
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Import(names=aliases):
                    yield from (alias.name for alias in aliases)
                case ast.ImportFrom(module=module, names=aliases, level=level):
                    with suppress(ImportError):
                        parent = resolve_name("." * level + (module or ""), package)
                        yield from (f"{parent}.{alias.name}" for alias in aliases)
                case ast.Call(func=function, args=[ast.Constant(value=str(target)), *_]):
                    if ast.unparse(function).endswith(("import_module", "__import__")):
                        yield target
    # An import by a computed name shows only in the globals. Those of a package are skipped, since
    # they gain every submodule that anything imports.
    if name != package and name in sys.modules:
        for value in list(vars(sys.modules[name]).values()):
            if isinstance(value, ModuleType):
                yield value.__name__
            elif isinstance(value, type | FunctionType):
                yield value.__module__ or ""


def _locate(name: str) -> Iterator[tuple[str, Path]]:
    """Yield the modules that importing `name` runs, and their files, without importing them."""
    top, *rest = name.split(".")
    try:
        spec = None if top in _COVERED else find_spec(top)
    except (ImportError, ValueError):
        return
    if spec is None:
        return
    if spec.has_location and spec.origin and Path(spec.origin).is_file():
        yield top, Path(spec.origin)
    for root in spec.submodule_search_locations or ():
        for depth in range(1, len(rest) + 1):
            base = Path(root, *rest[:depth])
            for file in filter(Path.is_file, (base / "__init__.py", Path(f"{base}.py"))):
                yield ".".join([top, *rest[:depth]]), file


def _top_level(name: str) -> str:
    return name.partition(".")[0]


def _is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _is_standard(file: Path) -> bool:
    return file.is_relative_to(_STANDARD_LIBRARY) and not _is_installed(file)


def _installed_root(name: str, file: Path) -> Path:
    """The folder of the top-level package of module `name`, or its file if it has no package."""
    depth = name.count(".") + (file.name == "__init__.py")
    return file.parents[depth - 1] if depth else file
