"""The README and the pages under docs/, and the examples that they show."""

import re
import shlex
from textwrap import dedent
from typing import NamedTuple

from tests.installing import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCED = r"^ *```(?P<language>\w*)\n(?P<code>(?s:.*?))^ *```"
_INDENTED_COMMANDS = r"(?<=\n\n)(?: {4}(?:spiking|python|pytest|pip|make) .*\n)+"


class Block(NamedTuple):
    language: str
    code: str
    line: int

    def commands(self):
        """Each command's words."""
        lines = self.code.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(
            "sh" if found["code"] is None else found["language"],
            dedent(found[0] if found["code"] is None else found["code"]),
            text.count("\n", 0, max(found.start(), found.start("code"))) + 1,
        )
        for found in re.finditer(f"{_FENCED}|{_INDENTED_COMMANDS}", text, re.MULTILINE)
    ]


def prose(page):
    return re.sub(_FENCED, "", page.read_text("utf-8"), flags=re.MULTILINE)
