"""Confidence intervals and paired tests for clips that are grouped by subject or recording."""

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

    This is the Clopper-Pearson interval at the effective sample size of the grouped
    clips (after Korn and Graubard, 1998). A bootstrap would shrink to a point at a perfect
    score, and is far too narrow with few groups.
    """
    clips = _effective_sample_size(correct, groups)
    hits = correct.mean() * clips
    low = special.betaincinv(hits, clips - hits + 1, _TAIL) if correct.any() else 0
    high = 1 if correct.all() else special.betaincinv(hits + 1, clips - hits, 1 - _TAIL)
    return float(low), float(high)


def paired_p_value(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> float:
    """The two-sided p-value of an exact permutation test on two models' per-clip correctness.

    The models are swapped within whole groups. With one clip per group, this is McNemar's test.
    """
    leads = np.bincount(_group_indices(groups), first.astype(int) - second).astype(int)
    # pmf[k] is the null probability that the groups won by the first model add up to a lead of k.
    pmf = np.ones(1)
    for size in np.abs(leads[leads != 0]):
        swapped = np.zeros(len(pmf) + size)
        swapped[:-size] = pmf
        swapped[size:] += pmf
        pmf = swapped / 2
    smaller_side = min(leads[leads > 0].sum(), -leads[leads < 0].sum())
    return float(min(1, 2 * pmf[: smaller_side + 1].sum()))


def _group_indices(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1]


def _effective_sample_size(correct: np.ndarray, groups: np.ndarray) -> float:
    groups = _group_indices(groups)
    sizes, hits = np.bincount(groups), np.bincount(groups, correct)
    clips, count, accuracy = len(correct), len(sizes), correct.mean()
    typical_size = float(sizes @ sizes) / clips
    worst_case = clips / typical_size  # every group is wholly right or wholly wrong
    if count in (1, clips):
        return worst_case
    between_variance = count / (count - 1) * np.sum((hits - accuracy * sizes) ** 2)
    # A few errors say little about clustering, so add a prior of one fully clustered error. With a
    # perfect score, each group then counts once.
    design_effect = (between_variance + typical_size) / (clips * accuracy * (1 - accuracy) + 1)
    t_correction = (special.stdtrit(clips - 1, _TAIL) / special.stdtrit(count - 1, _TAIL)) ** 2
    return float(max(worst_case, clips / max(design_effect, 1) * t_correction))
