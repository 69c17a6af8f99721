"""The clips on which a deployment is evaluated, which no training may have seen."""

from collections.abc import Iterator
from typing import Any

from spiking.data import Dataset
from spiking.data.splits import make_folds
from spiking.evaluate.summary import SIMULATED
from spiking.interop import ImportedNetwork
from spiking.models import Classifier
from spiking.models.seen import overlap_with, training_digests
from spiking.utils.formatting import Table, counted, percent


def train_and_test(data: Dataset, train: Dataset | None) -> tuple[Dataset | None, Dataset]:
    """The training data, if any, and the test data. `make_folds` refuses a leak between them."""
    if train is not None:
        split = make_folds(train, test=data)
    elif data.splits is not None and {"train"} < set(data.splits):
        split = make_folds(data)
    else:
        return None, data
    training, test, _ = map(split.data.subset, split.folds[0])
    test.name, test.simulated = data.name, data.simulated
    return training, test


def without_training_clips(
    test: Dataset, model: Classifier, train: Dataset | None
) -> tuple[Dataset, dict[str, Any]]:
    """The clips to evaluate, and what deploy.json says of their overlap with the training data."""
    tuned_on = b"" if train is None else training_digests(train.recordings)
    seen, related = overlap_with(test, model.training_digests_ + tuned_on)
    overlap = {"training_clips": int(seen.sum()), "left_out": 0, "held_out": False}
    if related.all():
        return test, overlap
    is_known = bool(model.training_digests_) and not isinstance(model, ImportedNetwork)
    return test.subset(~related), overlap | {"left_out": int(related.sum()), "held_out": is_known}


def data_warnings(data: dict[str, Any]) -> Iterator[str]:
    if data["simulated"]:
        yield SIMULATED
    seen = f"{counted(data['training_clips'], 'clip')} of {data['name']} had been trained on"
    if data["left_out"]:
        yield f"{seen}. With their subjects or recordings, {data['left_out']:,} were left out."
    if data["training_clips"] and not data["left_out"]:
        yield f"{seen}, and none is held out, so both accuracies are too high."
    elif not data["held_out"]:
        yield (
            "The model does not record all of its training data. If that included clips of "
            f"{data['name']}, both accuracies are too high."
        )


def accuracy_table(summary: dict[str, Any]) -> Table:
    accuracy, clips = summary["accuracy"], f"{summary['data']['clips']:,}"
    rows = [
        ["Float", clips, percent(accuracy["float"])],
        ["Quantised", clips, percent(accuracy["quantized"])],
    ]
    if lava := summary.get("lava"):
        if lava["clips"] < summary["data"]["clips"]:
            same = percent(lava["quantized_accuracy"])
            rows.append(["Quantised, on Lava's clips", f"{lava['clips']:,}", same])
        rows.append(["Lava", f"{lava['clips']:,}", percent(accuracy["lava"])])
    changed = counted(summary["changed_answers"], "clip")
    caption = f"Quantising changed the answer for {changed}."
    if summary["unanswered"]:
        caption += f" Counted as wrong: {counted(summary['unanswered'], 'clip')} with no spike."
    return Table(["Network", "Clips", "Accuracy"], rows, caption)
