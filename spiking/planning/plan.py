"""The settings that a model chose from its training clips."""

import json
from typing import Any, NamedTuple, TypeVar

from spiking.utils.formatting import Table, as_text, format_setting
from spiking.utils.hashing import to_json

Value = TypeVar("Value")

USUAL = "The usual value."
GIVEN = "Set by the user or the preset."


class Choice(NamedTuple):
    """A setting's value, and why it has it."""

    value: Any
    reason: str


class Plan(dict[str, Choice]):
    """Each setting that depends on the data, by name. A fitted model keeps its own as `plan_`.

    Examples
    --------
    >>> print(model.plan_)
    >>> model.plan_["steps"].value
    """

    def keep(self, **settings: Any) -> None:
        """Note the user's settings, which `choose` then leaves alone. None is no setting."""
        for name, value in json.loads(json.dumps(settings, default=to_json)).items():
            if value is not None:
                self[name] = Choice(value, GIVEN)

    def is_given(self, name: str) -> bool:
        return name in self and self[name].reason == GIVEN

    def choose(self, name: str, value: Value, reason: str) -> Value:
        """Set `name` unless it has a value already, and return its value."""
        chosen: Value = self.setdefault(name, Choice(value, reason)).value
        return chosen

    def value(self, name: str, default: Any = None) -> Any:
        return self[name].value if name in self else default

    def table(self) -> Table:
        """The choices, without those that nothing in the data moved from their usual values."""
        rows = [
            [name, _short(format_setting(value)), why]
            for name, (value, why) in self.items()
            if why != USUAL
        ]
        return Table(["Setting", "Value", "Reason"], rows, text_columns=3)

    def __str__(self) -> str:
        return as_text(self.table())


def _short(text: str, limit: int = 32) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
