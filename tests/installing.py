"""An environment with the project's required packages and nothing else, made with no download."""

import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def with_dependencies(requirements):
    """The installed distributions that `pip install` of `requirements` would bring."""
    found, waiting = set(), [Requirement(text) for text in requirements]
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in {"", *wanted.extras}:
            if (name, extra) not in found:
                found.add((name, extra))
                needs = map(Requirement, distribution(name).requires or ())
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return [distribution(name) for name in {name for name, _ in found}]


def bare_environment(folder, python=sys.executable, requirements=PROJECT["dependencies"]):
    """A new virtual environment that links to this one's copies. Returns its Python."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    for needed in with_dependencies(requirements):
        names = {line.split(",")[0].split("/")[0] for line in needed.read_text("RECORD").split()}
        for name in names - {"..", "__pycache__"}:
            if not (packages / name).is_symlink():
                (packages / name).symlink_to(needed.locate_file(name))
    return folder / "bin" / "python"
