"""A random forest as plain arrays, so that a model file needs no pickle."""

from typing import NamedTuple

import numpy as np
from numba import njit
from sklearn.tree import DecisionTreeClassifier

from spiking.errors import SpikingError
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track


class Forest(NamedTuple):
    """All trees' nodes, end to end, with children after their parent.

    A row goes to the first of `children` if its feature is at most the threshold. A leaf has the
    feature -1, and its class in place of the first child.
    """

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray

    def votes(self, rows: np.ndarray, classes: int) -> tuple[np.ndarray, int]:
        """`(row, class)` numbers of trees, and how many comparisons they made."""
        votes = np.zeros((len(rows), classes))
        return votes, _descend(*self, np.ascontiguousarray(rows, np.float32), votes)

    def checked(self, features: int, classes: int) -> "Forest":
        """The kernel follows these numbers blindly, so those from a file are checked."""
        nodes, leaf = len(self.features), self.features < 0
        later = self.children[~leaf] > np.flatnonzero(~leaf)[:, None]
        if not (
            self.children.shape == (nodes, 2)
            and self.thresholds.shape == (nodes,)
            and self.features.max() < features
            and (later & (self.children[~leaf] < nodes)).all()
            and np.isin(self.children[leaf, 0], range(classes)).all()
            and 0 <= self.roots.min() <= self.roots.max() < nodes
        ):
            raise SpikingError("The model file's forest is damaged. Save the model again.")
        return self


def grow_forest(rows: np.ndarray, targets: np.ndarray, trees: int, seed: int) -> Forest:
    """The trees that scikit-learn's RandomForestClassifier would grow.

    Each becomes plain arrays as soon as it is grown, which takes a seventh of the memory.
    """
    columns = np.asfortranarray(rows, np.float32)

    def grow(tree_seed: int) -> Forest:
        draws = np.random.RandomState(tree_seed).randint(0, len(rows), len(rows))
        repeats = np.bincount(draws, minlength=len(rows))
        tree = DecisionTreeClassifier(max_features="sqrt", random_state=tree_seed)
        return _plain(tree.fit(columns, targets, repeats, check_input=False))

    seeds = np.random.RandomState(seed).randint(2**31 - 1, size=trees).tolist()
    return _joined(list(track(parallel_map(grow, seeds), "Growing trees", trees)))


def _plain(grown: DecisionTreeClassifier) -> Forest:
    tree = grown.tree_
    leaf = tree.children_left < 0
    first = np.where(leaf, grown.classes_[tree.value[:, 0].argmax(axis=1)], tree.children_left)
    children = np.column_stack([first, tree.children_right]).astype(np.int32)
    features = np.where(leaf, -1, tree.feature).astype(np.int32)
    return Forest(np.zeros(1, np.int64), features, tree.threshold.copy(), children)


def _joined(parts: list[Forest]) -> Forest:
    start = 0
    for part in parts:
        part.roots[:] += start
        part.children[part.features >= 0] += start
        start += len(part.features)
    return Forest(*map(np.concatenate, zip(*parts, strict=True)))


@njit(cache=True, nogil=True)
def _descend(
    roots: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    rows: np.ndarray,
    votes: np.ndarray,
) -> int:
    comparisons = 0
    for root in roots:
        for row in range(len(rows)):
            node = root
            while features[node] >= 0:
                node = children[node, np.int64(rows[row, features[node]] > thresholds[node])]
                comparisons += 1
            votes[row, children[node, 0]] += 1
    return comparisons
