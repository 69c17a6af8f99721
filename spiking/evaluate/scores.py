"""Confidence intervals and paired tests for clips that are grouped by subject or recording."""

import numpy as np
from scipy import special

CONFIDENCE = 0.95
NO_ANSWER = -1
_TAIL = (1 - CONFIDENCE) / 2


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts by (true class, predicted class), with a last column for `NO_ANSWER`."""
    counts = np.zeros((classes, classes + 1), np.int64)
    np.add.at(counts, (np.broadcast_to(truth, predicted.shape), predicted), 1)
    return counts


def balanced_accuracy(truth: np.ndarray, correct: np.ndarray) -> float:
    """The mean accuracy of the classes that occur in `truth`."""
    totals = np.bincount(truth)
    return float(np.mean(np.bincount(truth, correct)[totals > 0] / totals[totals > 0]))


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """A 95% interval for the accuracy on new groups. `correct` is by clip, or `(seed, clip)`.

    This is the Clopper-Pearson interval at the effective sample size of the grouped
    clips (after Korn and Graubard, 1998). A bootstrap would shrink to a point at a perfect
    score, and is far too narrow with few groups. The seeds' variance lowers that size further.
    """
    by_seed, accuracy = np.atleast_2d(correct), correct.mean()
    clips = float(np.mean([_effective_sample_size(one, groups) for one in by_seed]))
    if (seeds := len(by_seed)) > 1 and 0 < accuracy < 1:
        t_correction = (special.stdtrit(seeds - 1, _TAIL) / special.ndtri(_TAIL)) ** 2
        variance = by_seed.mean(axis=1).var(ddof=1) / seeds * t_correction
        clips = 1 / (1 / clips + variance / (accuracy * (1 - accuracy)))
    hits = accuracy * clips
    low = special.betaincinv(hits, clips - hits + 1, _TAIL) if correct.any() else 0
    high = 1 if correct.all() else special.betaincinv(hits + 1, clips - hits, 1 - _TAIL)
    return float(low), float(high)


def paired_p_value(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> float:
    """The two-sided p-value for two models' correctness, by clip or as `(seed, clip)`.

    With several seeds it is the larger of two, so that both kinds of luck must be ruled out.
    """
    first, second, groups = np.atleast_2d(first), np.atleast_2d(second), _group_indices(groups)
    exact = _permutation_p(np.bincount(groups, first.sum(0) - second.sum(0)).astype(int))
    return exact if len(first) == 1 or exact == 1 else max(exact, _crossed_p(first, second, groups))


def pareto_front(costs: np.ndarray, accuracies: np.ndarray) -> list[int]:
    """The indices, by rising cost, of the points that are more accurate than every cheaper one."""
    front: list[int] = []
    for index in np.lexsort((-accuracies, costs)).tolist():
        if not front or accuracies[index] > accuracies[front[-1]]:
            front.append(index)
    return front


def _crossed_p(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> float:
    """A t-test whose variance is the groups' plus each model's seeds' (Satterthwaite, 1946)."""
    leads, count = first.mean(0) - second.mean(0), groups.max() + 1
    over_groups = np.bincount(groups, leads - leads.mean()) / len(leads)
    variances = [over_groups @ over_groups * count / (count - 1)]
    variances += [one.mean(axis=1).var(ddof=1) / len(one) for one in (first, second)]
    if not (variance := sum(variances)):
        return 0.0
    freedoms = count - 1, len(first) - 1, len(second) - 1
    freedom = variance**2 / np.sum(np.square(variances) / freedoms)
    return float(2 * special.stdtr(freedom, -abs(leads.mean()) / np.sqrt(variance)))


def _permutation_p(leads: np.ndarray) -> float:
    """Exact, with the models swapped within groups. With one clip each, it is McNemar's test."""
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
