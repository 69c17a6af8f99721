"""A random forest as plain arrays, so that a model file needs no pickle."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from sklearn.ensemble import RandomForestClassifier

from spiking.errors import SpikingError
from spiking.utils.parallel import core_count
from spiking.utils.progress import track

_TREES_PER_BATCH = 100


class Forest(NamedTuple):
    """The nodes of all trees, concatenated, with children after their parent.

    A row goes to the first of `children` if its feature is at most the threshold. A leaf has the
    feature -1, and its class in place of the first child.
    """

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray

    def votes(self, rows: np.ndarray, classes: int) -> tuple[np.ndarray, int]:
        """Return the `(row, class)` vote counts, and the number of comparisons made."""
        votes = np.zeros((len(rows), classes))
        return votes, _descend(*self, np.ascontiguousarray(rows, np.float32), votes)

    def checked(self, features: int, classes: int) -> "Forest":
        """Validate a forest from a file, since the kernel does not check bounds."""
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
    """Train a RandomForestClassifier and return it as arrays.

    scikit-learn's trees take seven times the memory of the arrays, so they are grown and converted
    in batches. The batches share one generator, which gives the same trees as a single fit.
    """
    columns, random, parts = np.asfortranarray(rows, np.float32), np.random.RandomState(seed), []
    for start in track(range(0, trees, _TREES_PER_BATCH), "Growing trees"):
        count = min(trees - start, _TREES_PER_BATCH)
        batch = RandomForestClassifier(count, random_state=random, n_jobs=core_count())
        parts += [_arrays(tree.tree_, batch.classes_) for tree in batch.fit(columns, targets)]
    return _joined(parts)


def _arrays(tree: Any, classes: np.ndarray) -> Forest:
    leaf = tree.children_left < 0
    first = np.where(leaf, classes[tree.value[:, 0].argmax(axis=1)], tree.children_left)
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
