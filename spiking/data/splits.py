"""Train, validation and test splits that keep each subject and source recording on one side."""

from collections.abc import Iterable, Iterator, Sized
from typing import NamedTuple

import numpy as np

from spiking.data.cuts import connected, is_cut
from spiking.data.datasets import Dataset, refuse_lookalikes
from spiking.data.listing import COMMENT, HIDDEN
from spiking.errors import SpikingError
from spiking.utils.formatting import counted

# A fifth of the groups is tested on.
_PARTS = 5
_SHUFFLES = 50
_SIDE_PAIRS = ("train", "test"), ("train", "validation"), ("validation", "test")
_NONE = np.empty(0, np.intp)
_ONE_GROUP_ADVICE = (
    "Clips of one subject or recording are too alike to both train and test on: record more, "
    "or give a test set."
)


class Fold(NamedTuple):
    """Indices into the data set. `validation` may be empty."""

    train: np.ndarray
    test: np.ndarray
    validation: np.ndarray = _NONE


class Split(NamedTuple):
    """`folds` index `data`, which is the given set followed by any separate test set."""

    data: Dataset
    folds: list[Fold]
    description: str


def make_folds(
    data: Dataset,
    *,
    folds: int | None = None,
    test: Dataset | None = None,
    seed: int = 0,
    validation: bool = False,
) -> Split:
    """Split a data set, and refuse a split that leaks a subject or a recording.

    A set without subjects is read once, to find the files that were cut from one recording.

    Parameters
    ----------
    data : Dataset
    folds : int, optional
        Cross-validate with this many folds. If `data` has its own split, only its training part
        is used.
    test : Dataset, optional
        A separate test set. With neither this nor `folds`, the data's own split is used, else a
        random split by subject, else one by source recording.
    seed : int, default 0
    validation : bool, default False
        Whether a random split of five subjects or more withholds a fifth for validation (6:2:2).

    Returns
    -------
    Split
        `data`, `folds` (each with `train`, `test` and `validation` indices) and a `description`.
    """
    if len(data.classes) < 2:
        raise SpikingError(
            f"{data.name} has only one class, {', '.join(data.classes) or 'or none'}. Classifying "
            "takes two or more: give the folder that holds a folder for each."
        )
    if folds is not None and test is not None:
        raise SpikingError("Give a test set or a number of folds, not both.")
    if folds is not None and (not isinstance(folds, int | np.integer) or folds < 2):
        raise SpikingError(f"Cross-validation takes 2 folds or more, not {folds!r}.")
    subjects = [one.subjects for one in (data, test) if one and one.subjects is not None]
    refuse_lookalikes("subject", (name for names in subjects for name in names.tolist()))
    if test is not None:
        split = _with_test_set(data, test)
    elif folds is not None:
        split = _cross_validation(data, folds, seed)
    else:
        split = _own_split(data) or _holdout_split(
            data, seed, validation and data.subjects is not None
        )
    for fold in split.folds:
        refuse_leaks(split.data, fold)
        if untrained := _untrained_classes(split.data, fold):
            raise SpikingError(
                f"The class {untrained[0]!r} would be tested but never trained on. It needs "
                f"{_unit(data)}s on both sides of the split: add some, or leave the class out."
                + _cuts_note(split.data)
            )
    notes = _cuts_note(split.data) + shared_subjects_note(split.data, split.folds[0])
    if skipped := sum(reason not in (HIDDEN, COMMENT) for reason in data.skipped.values()):
        notes += f" `spiking info` lists {counted(skipped, 'skipped file')}."
    return split._replace(description=split.description + notes)


def shared_subjects_note(data: Dataset, fold: Fold) -> str:
    """Sentences that say which sides of a published split share subjects, if any do."""
    if data.subjects is None or not data.shared_subjects:
        return ""
    note = ""
    for one, other in _SIDE_PAIRS:
        first, second = (data.subjects[getattr(fold, side)] for side in (one, other))
        if len(shared := second[np.isin(second, first)]):
            note += (
                f" {len(shared):,} of the {len(second):,} {other} clips are from "
                f"{counted(len(set(shared)), 'subject')} also in the {one} data."
            )
    return note and f" This split is not subject-independent.{note}"


def _cuts_note(data: Dataset) -> str:
    cut = [source for source in data.sources.tolist() if is_cut(source)]
    return (
        f" {len(cut):,} clips overlap or abut in time, as cuts of one recording do, so they count "
        f"as {counted(len(set(cut)), 'recording')}."
    ) * bool(cut)


def refuse_leaks(data: Dataset, fold: Fold) -> None:
    """Raise if a source recording or a subject is in two parts of `fold`."""
    for kind, values in (("recording", data.sources), ("subject", data.subjects)):
        if values is None:
            continue
        sides = {side: set(values[rows].tolist()) for side, rows in fold._asdict().items()}
        for one, other in _SIDE_PAIRS:
            if shared := sorted((sides[one] & sides[other]) - data.shared_subjects):
                more = f" (and {len(shared) - 1:,} more)" * (len(shared) > 1)
                raise SpikingError(
                    f"The {kind} {shared[0]}{more} is in both the {one} and the {other} data. "
                    f"That leak would inflate the scores: keep each {kind} on one side."
                )


def _rows(data: Dataset, split: str) -> np.ndarray:
    return _NONE if data.splits is None else np.flatnonzero(data.splits == split)


def _untrained_classes(data: Dataset, fold: Fold) -> list[str]:
    held_out = data.labels[np.concatenate([fold.test, fold.validation])]
    return sorted(set(held_out.tolist()) - set(data.labels[fold.train].tolist()))


def _unit(data: Dataset) -> str:
    return "recording" if data.subjects is None else "subject"


def _sizes_text(sides: Iterable[Sized], unit: str = "clip") -> str:
    train, test, validation = map(len, sides)
    between = f", {validation:,} to validate" * bool(validation)
    return f"{train:,} {unit}{'s' * (train != 1)} to train{between} and {test:,} to test"


def _own_split(data: Dataset) -> Split | None:
    train, validation, test = (_rows(data, name) for name in ("train", "validation", "test"))
    if not len(train) or len(train) == len(data):
        return None
    fold = Fold(train, test, validation) if len(test) else Fold(train, validation)
    note = "" if len(test) else " It has no test part, so its validation part serves as one."
    return Split(data, [fold], f"The data's own split: {_sizes_text(fold)}.{note}")


def _with_test_set(data: Dataset, test: Dataset) -> Split:
    train, tested, notes = np.arange(len(data)), np.arange(len(test)), ""
    validation = _NONE
    if len(_rows(data, "train")):
        train, validation = _rows(data, "train"), _rows(data, "validation")
        notes += f" The test part of {data.name} is not used." * bool(len(_rows(data, "test")))
    if 0 < len(_rows(test, "test")) < len(test):
        tested = _rows(test, "test")
        notes += f" Only the test part of {test.name} is used."
    subjects = None
    if data.subjects is not None or test.subjects is not None:
        subjects = np.concatenate([data.groups, test.groups])
    both = Dataset(
        data.recordings + test.recordings,
        np.concatenate([data.labels, test.labels]),
        subjects,
        tags={k: np.concatenate([v, test.tags[k]]) for k, v in data.tags.items() if k in test.tags},
        name=data.name,
        simulated=data.simulated or test.simulated,
    )
    both.shared_subjects = data.shared_subjects & test.shared_subjects
    if data.subjects is None or test.subjects is None:
        both.merge_cuts()
    fold = Fold(train, len(data) + tested, validation)
    return Split(
        both, [fold], f"Trained on {data.name}, tested on {test.name}: {_sizes_text(fold)}.{notes}"
    )


def _cross_validation(data: Dataset, count: int, seed: int) -> Split:
    rows, note = np.arange(len(data)), ""
    if own := _own_split(data):
        refuse_leaks(data, own.folds[0])
        rows = own.folds[0].train
        others = len(data) - len(rows)
        note = f" Only the training part is used: the other {others:,} clips are untouched."
    groups = _groups(data)[rows]
    total = len(np.unique(groups))
    if count > total:
        raise SpikingError(
            f"{count} folds need {count} {_unit(data)}s or more, and {data.name} has {total}. "
            + ("Use fewer folds." if total > 1 else _ONE_GROUP_ADVICE)
            + _cuts_note(data)
        )
    for parts in partitions(groups, data.labels[rows], count, seed):
        folds = [Fold(rows[part.train], rows[part.test]) for part in parts]
        if not any(_untrained_classes(data, fold) for fold in folds):
            break
    how = f"{count}-fold cross-validation of {len(rows):,} clips {_grouping_text(data)}"
    return Split(data, folds, f"{how}. Each clip is tested once.{note}")


def partitions(
    groups: np.ndarray, labels: np.ndarray, count: int, seed: int
) -> Iterator[list[Fold]]:
    """Yield one or more ways to deal the numbered groups into `count` folds."""
    for strata in _shuffled_strata(groups, labels, seed):
        part_of, dealt = np.empty(groups.max() + 1, np.intp), np.concatenate(strata)
        part_of[dealt] = np.arange(len(dealt)) % count
        sides = (part_of[groups] == part for part in range(count))
        yield [Fold(np.flatnonzero(~held), np.flatnonzero(held)) for held in sides]


def _holdout_split(data: Dataset, seed: int, validates: bool) -> Split:
    groups = _groups(data)
    for strata in _shuffled_strata(groups, data.labels, seed):
        side_of = np.zeros(groups.max() + 1, np.intp)
        for stratum in strata:
            tested = max(round(len(stratum) / _PARTS), 1) if len(stratum) > 1 else 0
            validated = tested if validates and len(stratum) >= _PARTS else 0
            side_of[stratum[:tested]], side_of[stratum[tested : tested + validated]] = 1, 2
        fold = Fold(*(np.flatnonzero(side_of[groups] == side) for side in range(3)))
        untested = sorted(set(data.classes) - set(data.labels[fold.test].tolist()))
        if not untested and not _untrained_classes(data, fold):
            break
    if not len(fold.test):
        raise SpikingError(
            f"{data.name} has one {_unit(data)} for each class.{_cuts_note(data)} "
            + _ONE_GROUP_ADVICE
        )
    note = f" No test clip is of the class {', '.join(untested)}." * bool(untested)
    if data.subjects is not None:
        subjects = [set(data.subjects[rows]) for rows in fold]
        note = f" That is {_sizes_text(subjects, 'subject')}.{note}"
    return Split(data, [fold], f"A random split {_grouping_text(data)}: {_sizes_text(fold)}.{note}")


def _grouping_text(data: Dataset) -> str:
    return "by subject" if data.subjects is not None else "by source recording, stratified by class"


def _groups(data: Dataset) -> np.ndarray:
    """A number for each clip's group, in order of first appearance so that paths do not matter.

    Subjects who share a recording form one group.
    """
    groups = factorize(data.groups)
    if data.subjects is None:
        return groups
    sources = factorize(data.sources) + groups.max() + 1
    return connected(groups, sources, sources.max() + 1)[groups]


def factorize(values: np.ndarray) -> np.ndarray:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values.tolist()])


def _shuffled_strata(
    groups: np.ndarray, labels: np.ndarray, seed: int
) -> Iterator[list[np.ndarray]]:
    """Yield shuffles of the groups: one, stratified by class, if each group has a single class;
    else several unstratified ones, so that the caller can retry when a side lacks a class.
    """
    random = np.random.default_rng(seed)
    pairs = np.unique(np.stack([factorize(labels), groups], axis=1), axis=0)
    if len(pairs) == len(np.unique(groups)):
        strata = np.split(pairs[:, 1], np.flatnonzero(np.diff(pairs[:, 0])) + 1)
        yield [random.permutation(stratum) for stratum in strata]
    else:
        yield from ([random.permutation(np.unique(groups))] for _ in range(_SHUFFLES))
