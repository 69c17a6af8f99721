"""Running a page's blocks in order, as a reader would, in the current folder."""

import ast
import re
import shlex
import subprocess
import tomllib
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer

from spiking import cli
from spiking.data.manifest import manifest_entries
from tests.installing import PROJECT, ROOT

# A command that starts so, or Python that holds this, is checked but not run.
NOT_RUN = {
    r"spiking (live|record)": "it needs a camera",
    r"from dask_jobqueue": "it needs SLURM",
    r"(\w+=\S+ )?dask |export ": "it starts a server; test_workers.py starts real ones",
    r"make |\. \.venv/|pip install": "it installs packages; CI runs `make test`",
    r"python -m benchmarks": "it takes minutes",
}
MAKEFILE = (ROOT / "Makefile").read_text()
LAVA_PYTHON = "~/.cache/spiking-vision/lava/bin/python"


def command_named(name):
    return typer.main.get_command(cli._application(name)).commands[name]


class Reader:
    """`names` are the page's Python variables, and `lava` gives the interpreter that has Lava."""

    def __init__(self, page, names, lava):
        self.page, self.names, self.lava = page, names, lava
        self.lava_output = ""

    def follow(self, block):
        how = getattr(self, f"_{block.language}", None)
        assert how, f"Line {block.line} starts a block that is not sh, python, csv or toml."
        how(block)

    def _python(self, block):
        # Blank lines in front make a traceback show the page's own lines.
        code = "\n" * (block.line - 1) + block.code
        if module := re.match(r"# (\w+\.py)\n", block.code):
            with Path(module[1]).open("a") as file:
                file.write(block.code)
        elif any(re.search(f"^{pattern}", code, re.MULTILINE) for pattern in NOT_RUN):
            ast.parse(code)
            for name in re.findall(r"\bspiking(?:\.\w+)+", code):
                resolve_name(name)
        else:
            exec(compile(code, str(self.page), "exec"), self.names)

    def _sh(self, block):
        for words in block.commands():
            line = " ".join(words)
            print("$", shlex.join(words))
            if words[0] == "torchrun":  # as one rank; the tests of training start two
                words = ["spiking", *words[words.index("spiking.cli") + 1 :]]
            if words == ["make", "demo"]:  # in this environment
                line = re.search(r"^demo:.*\n\t\$\(BIN\)/(.*)", MAKEFILE, re.MULTILINE)[1]
                words = line.split()
            if any(re.match(pattern, line) for pattern in NOT_RUN):
                _check(words)
            elif words[0] == LAVA_PYTHON:
                command = [self.lava(), *words[1:]]
                self.lava_output = subprocess.check_output(command, text=True, timeout=120)
            else:
                assert words[0] == "spiking", f"Run `{line}` here, or say in NOT_RUN why not."
                if "--lava" in words:
                    self.lava()
                with pytest.raises(SystemExit) as stopped:
                    cli.main(words[1:])
                assert stopped.value.code == 0, line

    def _csv(self, block):
        Path("example.csv").write_text(block.code)
        assert len(manifest_entries("example.csv", strict=False)) == block.code.count("\n") - 1

    def _toml(self, block):
        """What `pip install -e .` leaves behind."""
        groups = tomllib.loads(block.code)["project"]["entry-points"]
        lines = [f"{name} = {to}" for name, to in groups["spiking.models"].items()]
        Path("example-1.0.dist-info").mkdir()
        Path("example-1.0.dist-info/entry_points.txt").write_text(
            "\n".join(["[spiking.models]", *lines])
        )


def _check(words):
    """All that can be known of a command without running it."""
    match words:
        case ["spiking", name, *arguments]:
            command_named(name).make_context(name, arguments)
        case ["python", "-m", module, *_]:
            assert find_spec(module), module
        case ["make", target]:
            assert f"\n{target}:" in MAKEFILE
        case ["pip", "install", *wanted]:
            for extras in re.findall(r"\.\[(.*?)\]", " ".join(wanted)):
                assert set(extras.split(",")) <= PROJECT["optional-dependencies"].keys()
