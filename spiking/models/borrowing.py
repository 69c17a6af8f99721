"""Models that another model learns from or is made of: a saved one, or one that is trained here."""

import os
from collections.abc import Sequence
from typing import Any

from spiking.errors import SpikingError, unknown
from spiking.events import Clip
from spiking.models.base import Classifier
from spiking.models.labelled import LabelledClips
from spiking.models.registry import load, model, model_names
from spiking.models.seen import are_among
from spiking.planning.preprocessing import NO_PLANNED_STEPS

# A model's name, its file, or the model itself.
ModelSource = str | os.PathLike[str] | Classifier
TRAINED_BEFORE = "before, in time that is not counted"


def opened(source: ModelSource) -> Classifier:
    """The model that `source` stands for. It may be untrained."""
    if isinstance(source, Classifier):
        return source
    if not isinstance(source, str | os.PathLike):
        raise SpikingError(f"Give a model, its name or its file, and not {source!r}.")
    if isinstance(source, str) and source.lower() in model_names():
        return model(source.lower())
    if isinstance(source, str) and not (os.path.exists(source) or "." in source):  # noqa: PTH110
        raise unknown("model", source, model_names())
    return load(source)


def is_fitted(one: Classifier) -> bool:
    return one.__sklearn_is_fitted__()


def title_of(source: ModelSource) -> str:
    """The source as a plan and a report name it, without its folder."""
    if isinstance(source, Classifier):
        return type(source).__name__
    return os.path.basename(source)  # noqa: PTH119


def borrowed(
    borrower: Classifier,
    parameter: str,
    training: LabelledClips,
    settings: dict[str, Any],
    instead: Classifier | None = None,
) -> tuple[Classifier, str]:
    """The fitted model that `parameter` names, and when it was trained.

    An untrained one takes those of `settings` that it has, and learns the filtered clips.
    """
    source = getattr(borrower, parameter) if instead is None else instead
    lender, origin = opened(source), TRAINED_BEFORE
    if is_fitted(lender):
        borrower.training_digests_ += lender.training_digests_
    else:
        from sklearn.base import clone

        given = {name: value for name, value in settings.items() if value is not None}
        given |= NO_PLANNED_STEPS
        lender, origin = clone(lender), "on the same clips, as a part of this training"
        lender.set_params(**{key: given[key] for key in given.keys() & lender.get_params(False)})
        labels = borrower.classes_[training.targets]
        lender.fit(training.clips, labels, training.groups, callbacks=training.callbacks)
    if lender.failure_ and not lender.cut_short_:
        raise SpikingError(
            f"The training of the {parameter} {title_of(source)} failed. {lender.failure_}"
        )
    return lender, origin


def refuse_seen(one: Classifier, test_clips: Sequence[Clip]) -> None:
    """Refuse to test a model that borrows from one which may have learned these clips."""
    for parameter in one.borrowing:
        source = getattr(one, parameter)
        if source is None or not is_fitted(lender := opened(source)):
            continue
        subject = f"The {parameter} {title_of(source)}"
        fix = f"Give a model's name as the {parameter}, so that it learns only the training clips."
        if parameter == "pretrained":
            subject = f"The pretrained model {title_of(source)}"
            fix = "Test on other clips, or start from a model that was trained on other clips."
        if not lender.training_digests_:
            raise SpikingError(
                f"{subject} does not record its training clips, so it may have seen the test "
                f"clips. {fix}"
            )
        if count := are_among(test_clips, lender.training_digests_).sum():
            raise SpikingError(
                f"{subject} was trained on {count:,} of the {len(test_clips):,} test clips, and "
                f"would pass their labels on. {fix}"
            )
