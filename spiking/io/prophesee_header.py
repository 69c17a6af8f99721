"""The `%` lines at the start of Prophesee's RAW and DAT files."""

import re

from spiking.events import Sensor
from spiking.io.decoder import checked_sensor

# The data may begin with the byte "%", so a header line must be text throughout.
_LINES = re.compile(rb"(?:% (?!end\r?\n)[^\x00-\x08\n]*\n)*(?:% end\r?\n)?")
_VGA, _HD = Sensor(640, 480), Sensor(1280, 720)
_PLUGIN_SENSORS = {
    "genx320": Sensor(320, 320),
    "gen1": Sensor(304, 240),
    "gen3": _VGA,
    "gen4": _HD,
    "imx636": _HD,
}
# What OpenEB assumes for each system_ID when a header gives no format or geometry.
_SYSTEMS = {
    **dict.fromkeys([21, 23, 25, 28, 29, 33, 34, 35, 41, 151, 153, 161, 162], ("EVT2", _VGA)),
    **dict.fromkeys([26, 31, 39], ("EVT2", _HD)),
    **dict.fromkeys([30, 46, 48, 49, 50], ("EVT3", _HD)),
    40: ("EVT3", _VGA),
}


class PropheseeHeader:
    def __init__(self, head: bytes) -> None:
        match = _LINES.match(head)
        assert match is not None
        self.length, self.text = match.end(), match[0].decode("latin-1").lower()
        self.system_id = self.number("system_id")

    def number(self, name: str) -> int | None:
        match = re.search(rf"\b{name}[ =](\d{{1,18}})", self.text)
        return int(match[1]) if match else None

    @property
    def dat_version(self) -> int | None:
        match = re.search(r"^% version (\d)\s*$", self.text, re.M)
        return int(match[1]) if match else None

    @property
    def encoding(self) -> str | None:
        """A name such as DAT, EVT21 or HISTO3D, or None if the header gives none."""
        if "% data file containing" in self.text or self.dat_version == 2:
            return "DAT"
        if match := re.search(r"^% (?:format (\w[\w.-]{1,20})|(evt \d\.\d))", self.text, re.M):
            return re.sub(r"\.0|[ .]", "", match[1] or match[2]).upper()
        if self.system_id is None:
            return None
        return _SYSTEMS.get(self.system_id, (f"system_ID {self.system_id}",))[0]

    @property
    def stated_sensor(self) -> Sensor | None:
        if geometry := re.search(r"geometry (\d{1,18})x(\d{1,18})", self.text):
            return checked_sensor(int(geometry[1]), int(geometry[2]))
        width, height = self.number("width"), self.number("height")
        return None if width is None or height is None else checked_sensor(width, height)

    @property
    def implied_sensor(self) -> Sensor | None:
        plugin = "".join(re.findall(r"plugin_name (\S+)", self.text))
        by_system = _SYSTEMS.get(self.system_id or 0, ("", None))[1]
        return next((size for name, size in _PLUGIN_SENSORS.items() if name in plugin), by_system)
