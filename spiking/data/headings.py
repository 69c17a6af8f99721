"""What a manifest's column headings, or a path pattern's fields, mean."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from spiking.data.datasets import split_of
from spiking.data.pictures import MODALITIES
from spiking.errors import SpikingError

TIMES = ("start", "end", "duration")
ROLES = ("path", "label", "subject", "split", *MODALITIES)
# The meanings of yes/no columns such as is_train.
SPLIT_FLAGS = {f"is {split}": split for split in ("train", "validation", "test")}
BOOLEANS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), True)
BOOLEANS |= dict.fromkeys(("0", "0.0", "false", "no", "n", ""), False)

_ID = "(?:id|uid|identifier|name|no|nr|num|number|code|index|idx|key|label|initials)"
_PERSON = (
    "(?:subject|subj|sub|participant|person|user|driver|speaker|talker|signer|actor|performer"
    "|volunteer|patient|individual|writer|player|proband|wearer|child|student|athlete|pilot"
    "|walker|respondent)s?"
)
_FILES = "(?:path|file|video|frames)?"
# Patterns of a heading's letters and digits, from the most definite to the least.
_SYNONYMS = {
    "path": (
        "path",
        "file|filename|filepath|recording|events|eventfile|eventspath",
        "(?:events?|recording|data|clip|sample|dvs|aedat|rel|relative|full)(?:file|path|filename"
        "|filepath)|fname|files|paths|filenames",
    ),
    "label": (
        "label",
        "class|classname|category",
        "labels|(?:label|category|gesture|action|activity)name|(?:class|gesture|action)label",
        "gesture|action|activity|target|groundtruth",
        "(?:label|class|category|gesture|action|activity)(?:id|index|idx|no|number)",
    ),
    "subject": (
        "subject",
        "subjectid|participant|participantid|person|user",
        f"(?:test|study)?{_PERSON}{_ID}?|{_ID}(?:of)?(?:the)?{_PERSON}",
        "pid|sid|who",
    ),
    "split": ("split", "subset"),
    "grey": ("grey", f"gr[ae]y(?:scale)?{_FILES}"),
    "rgb": ("rgb", f"rgb{_FILES}"),
    "depth": ("depth", f"depth{_FILES}"),
    "infrared": ("infrared", f"(?:infrared|ir){_FILES}"),
}
# These are the split if their values say so, and are ambiguous otherwise.
_MAYBE_SPLIT = re.compile(
    rf"(?:data|dataset|cv|official)?(?:partition|split|subset|fold)(?:{_ID}|type|\d+)?|set"
    r"|train(?:val(?:id|idation)?|or)?test(?:split|set)?"
)
_UNITS = {
    "us": "us|usecs?|micros|microsecs?|microseconds?",
    "ms": "ms|msecs?|millis|millisecs?|milliseconds?",
    "ns": "ns|nsecs?|nanos|nanosecs?|nanoseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "index": "ev|idx|index|frames?|rows?|samples?|events?|ticks?",
}
_TIME_WORDS = {
    "start": "start|starts|starting|begin|beginning|beg|onset",
    "end": "end|ends|ending|stop|finish",
    "duration": "duration|dur|length|len",
    "offset": "offset",
    # These are times only with a unit, or as a pair.
    "start?": "from|first|t0|tmin|mint",
    "end?": "to|until|last|t1|tmax|maxt",
}
_FILLER = (
    "(?:timestamps?|times?|stamp|ts|t|at|in|of|clip|segment|seg|window|trial|event|sample|label"
    "|action|gesture|activity)*"
)
_AS_TAG = "or, if it is only a tag, put tag_ before its name"


class Columns(NamedTuple):
    """Each column's meaning, or else its name as a tag, and the unit of each time column."""

    names: list[str]
    units: dict[str, str | None]


def role_of(heading: str) -> str | None:
    """Which of `ROLES` a heading such as `Participant ID` names by itself."""
    return (_ranked_role(heading) or (None,))[0]


def interpret(headings: Sequence[str], values: Sequence[Sequence[str]]) -> Columns:
    """Give each column a meaning, from its heading and its `values`. Ambiguity is refused."""
    chosen = _time_columns(headings)
    units = {meaning: time_of(headings[column])[1] for meaning, column in chosen.items()}
    candidates = defaultdict(list)
    for column, heading in enumerate(headings):
        if ranked := _ranked_role(heading):
            # An empty column must not hide a filled one.
            candidates[ranked[0]].append(((not any(values[column]), ranked[1]), column))
    for role, ranked_columns in candidates.items():
        best = [column for rank, column in ranked_columns if rank == min(ranked_columns)[0]]
        # A number and a name for the same subjects or classes are no contradiction.
        if role not in ("label", "subject") or not _same_groups([values[c] for c in best]):
            _refuse_several(role, [headings[column] for column in best])
        chosen[role] = best[0]
    if "split" not in chosen:
        others = [c for c in range(len(headings)) if c not in chosen.values() and any(values[c])]
        chosen |= _split_columns(headings, values, others)
    meanings = {column: meaning for meaning, column in chosen.items()}
    taken = {*ROLES, "start", "end", *chosen}
    tags = (heading.strip().lower() for heading in headings)
    names = [meanings.get(c) or tag + " (tag)" * (tag in taken) for c, tag in enumerate(tags)]
    for name in filter(None, names):
        _refuse_several(
            name, [h for h, other in zip(headings, names, strict=True) if other == name]
        )
    return Columns(names, units)


def _words(heading: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub("[µμ]", "u", heading))
    return re.findall(r"[^\W_]+", re.sub(r"\b([mun]) S\b", r"\1s", spaced).lower())


def _ranked_role(heading: str) -> tuple[str, int] | None:
    letters = "".join(_words(heading))
    for role, patterns in _SYNONYMS.items():
        for rank, pattern in enumerate(patterns):
            if re.fullmatch(pattern, letters):
                return role, rank
    return None


def _refuse_several(meaning: str, headings: list[str]) -> None:
    if len(headings) > 1:
        raise SpikingError(
            f"Two columns give the {meaning}: {headings[0]!r} and {headings[1]!r}. "
            "Remove one, or put tag_ before its name."
        )


def _same_groups(columns: list[Sequence[str]]) -> bool:
    combinations = len(set(zip(*columns, strict=True)))
    return all(len(set(column)) == combinations for column in columns)


def time_of(heading: str) -> tuple[str | None, str | None]:
    """A key of `_TIME_WORDS`, or "unclear" for a heading such as `cue_start`; and the unit."""
    words = _words(heading)
    if words[:1] == ["tag"]:
        return None, None
    readings = [(" ".join(words), None)]
    for unit, pattern in _UNITS.items():
        # A lone s is a unit only as a word: `start_times` has none.
        glued = "" if unit == "s" else "?"
        match = re.fullmatch(
            rf"(.+?)(?: {glued}(?:{pattern})|(?=se)(?:{pattern}))", readings[-1][0]
        )
        readings = [(match[1], unit), *readings] if match else readings  # type: ignore[list-item]
    for text, stated in readings:
        for kind, pattern in _TIME_WORDS.items():
            if re.fullmatch(rf"{_FILLER}(?:{pattern})(?:offset)?{_FILLER}", text.replace(" ", "")):
                return kind, stated
    edges = "|".join(_TIME_WORDS[kind] for kind in ("start", "end"))
    text, stated = readings[0]
    is_unclear = re.search(rf"\b(?:{edges})\b" + ("" if stated else f" ?{_FILLER}$"), text)
    return "unclear" if is_unclear else None, stated


def _time_columns(headings: Sequence[str]) -> dict[str, int]:
    kinds, units = zip(*map(time_of, headings), strict=True) if headings else ((), ())
    found = defaultdict(list)
    for column, (kind, unit) in enumerate(zip(kinds, units, strict=True)):
        is_paired = {"start", "end"} <= {(other or "").rstrip("?") for other in kinds}
        if kind and (unit or is_paired or not kind.endswith("?")):
            found[kind.rstrip("?")].append(column)
    if not found["end"] and any("onset" in headings[c].lower() for c in found["start"]):
        found["end"] = found.pop("offset", [])
    chosen: dict[str, int] = {}
    for meaning in TIMES:
        # A duration alone describes the file, and beside both ends it is redundant.
        if found[meaning] and (meaning != "duration" or len(chosen) == 1):
            timed = [c for c in found[meaning] if units[c] not in (None, "index")] or found[meaning]
            _refuse_several(meaning, [headings[column] for column in timed])
            chosen[meaning] = timed[0]
    unclear = found["offset"] + found["unclear"]
    if unclear and len(chosen) < 2:
        column = next((c for c in unclear if units[c]), unclear[0])
        if units[column] or chosen or len(unclear + found["duration"]) > 1:
            raise SpikingError(
                f"The column {headings[column]!r} may or may not give a clip's start or end. "
                f"Name it start_us or end_us (or _ms, _s), {_AS_TAG}."
            )
    return chosen


def _split_columns(
    headings: Sequence[str], values: Sequence[Sequence[str]], columns: list[int]
) -> dict[str, int]:
    """The column whose values are split names, whatever its heading, or else yes/no columns."""
    named, flags, unclear = [], {}, []
    for column in columns:
        words, cells = _words(headings[column]), set(values[column])
        if words[:1] == ["tag"]:
            continue
        splits = set(map(split_of, cells)) if len(cells) < 20 else set()
        is_kin = _MAYBE_SPLIT.fullmatch("".join(words))
        flag = re.fullmatch(r"(?:is|in|for|use|usefor)?([a-z]+?)(?:set|data)?", "".join(words))
        if (is_kin and any(splits)) or ("train" in splits and splits & {"test", "validation"}):
            named.append(column)
        elif flag and split_of(flag[1]) and {cell.lower() for cell in cells} <= BOOLEANS.keys():
            flags[f"is {split_of(flag[1])}"] = column
        elif is_kin:
            unclear.append(column)
    _refuse_several("split", [headings[column] for column in named])
    if unclear and not named and not flags:
        raise SpikingError(
            f"The column {headings[unclear[0]]!r} may be the split, but it holds "
            f"{max(values[unclear[0]])!r}. Write train, validation or test in it, {_AS_TAG}."
        )
    return {"split": named[0]} if named else flags
