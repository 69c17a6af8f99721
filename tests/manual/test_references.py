"""What the manual's sentences and tables point to."""

import re
from importlib.metadata import entry_points
from pkgutil import resolve_name

import pytest

from tests.manual.pages import PAGES, name_of, prose
from tests.manual.running import command_named

pytestmark = pytest.mark.parametrize("page", PAGES, ids=name_of)
# Entry-point groups, which look like modules.
GROUPS = entry_points().groups


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor


def test_every_command_has_the_options_that_are_named_with_it(page):
    for name, rest in re.findall(r"`spiking ([a-z]+)([^`]*)`", prose(page)):
        known = {
            flag for one in command_named(name).params for flag in one.opts + one.secondary_opts
        }
        assert set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}, name + rest


def test_every_python_name_exists(page):
    for name in set(re.findall(r"`((?:spiking|baselines|hw)(?:\.\w+)+)", prose(page))) - GROUPS:
        assert resolve_name(name) is not None
