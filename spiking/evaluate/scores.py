"""Accuracy's interval and the paired test, for clips that may share subjects or recordings."""

import numpy as np
from scipy import special

CONFIDENCE = 0.95
NO_ANSWER = -1
_TAIL = (1 - CONFIDENCE) / 2


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts by (true class, predicted class), with a last column for `NO_ANSWER`."""
    counts = np.zeros((classes, classes + 1), np.int64)
    np.add.at(counts, (truth, predicted), 1)
    return counts


def balanced_accuracy(truth: np.ndarray, correct: np.ndarray) -> float:
    """The mean accuracy of the classes that occur in `truth`."""
    totals = np.bincount(truth)
    return float(np.mean(np.bincount(truth, correct)[totals > 0] / totals[totals > 0]))


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """A 95% interval for the accuracy on new groups.

    It is Clopper and Pearson's interval at the number of independent clips that the grouped ones
    are worth (after Korn and Graubard, 1998). A bootstrap would shrink to a point at a perfect
    score, and is far too narrow with few groups.
    """
    clips = _effective_clips(correct, groups)
    hits = correct.mean() * clips
    low = special.betaincinv(hits, clips - hits + 1, _TAIL) if correct.any() else 0
    high = 1 if correct.all() else special.betaincinv(hits + 1, clips - hits, 1 - _TAIL)
    return float(low), float(high)


def paired_p_value(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> float:
    """The two-sided p of two models being equally good, given which clips each got right.

    The test is exact: it swaps the two models within whole groups, in every possible way. Where
    each clip is its own group, that is McNemar's test.
    """
    leads = np.bincount(_numbered(groups), first.astype(int) - second).astype(int)
    # chances[k]: that the groups which fall to the first model bring it a lead of k in all.
    chances = np.ones(1)
    for size in np.abs(leads[leads != 0]):
        swapped = np.zeros(len(chances) + size)
        swapped[:-size] = chances
        swapped[size:] += chances
        chances = swapped / 2
    smaller_side = min(leads[leads > 0].sum(), -leads[leads < 0].sum())
    return float(min(1, 2 * chances[: smaller_side + 1].sum()))


def _numbered(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1]


def _effective_clips(correct: np.ndarray, groups: np.ndarray) -> float:
    groups = _numbered(groups)
    sizes, hits = np.bincount(groups), np.bincount(groups, correct)
    clips, count, accuracy = len(correct), len(sizes), correct.mean()
    typical_size = float(sizes @ sizes) / clips
    worst_case = clips / typical_size  # every group is wholly right or wholly wrong
    if count in (1, clips):
        return worst_case
    seen_variance = count / (count - 1) * np.sum((hits - accuracy * sizes) ** 2)
    # A few errors say little about whether errors cluster, so one error's worth of evidence that
    # they do is added. A perfect score thereby counts each group once.
    design_effect = (seen_variance + typical_size) / (clips * accuracy * (1 - accuracy) + 1)
    few_groups = (special.stdtrit(clips - 1, _TAIL) / special.stdtrit(count - 1, _TAIL)) ** 2
    return float(max(worst_case, clips / max(design_effect, 1) * few_groups))
