"""A one-vs-rest linear SVM with the squared hinge loss, for wide dense features.

It has the objective of scikit-learn's LinearSVC, which copies the features at 16 bytes a value and
trains the classes in turn. Here all classes share one float32 matrix product per step.

That is why LinearSVC is not used. One `hats` fold of 9,000 simulated CIFAR10-DVS recordings takes
18 s of CPU time and 0.9 GB with this solver, and 66 s and 2.0 GB with LinearSVC (dual, tol=0.1), at
the same accuracy. With 153 s for the events and features, ten folds would take 2.4 times as long.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from threadpoolctl import threadpool_limits

_PENALTIES = 4.0 ** np.arange(-3, 4)
_HELD_OUT_FRACTION = 0.2
_MIN_HELD_OUT = 30
_SOFTMAX_GAIN = 3  # a class at its margin, against nine at theirs, gets 98%


class LinearSVM(NamedTuple):
    """`(feature, class)` weights, and a bias per class."""

    weights: np.ndarray
    biases: np.ndarray

    def margins(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.biases

    def scores(self, features: np.ndarray) -> np.ndarray:
        """A softmax of the margins. It ranks the classes, but is not a calibrated probability."""
        return softmax(_SOFTMAX_GAIN * self.margins(features).astype(float), axis=1)

    @property
    def size(self) -> int:
        return self.weights.size + self.biases.size


def train_svm(
    features: np.ndarray,
    targets: np.ndarray,
    classes: int,
    groups: np.ndarray,
    penalty: float | None = None,
    seed: int = 0,
) -> LinearSVM:
    """Train on float32 `(example, feature)` data, which is overwritten to save a copy.

    The features are centred and scaled to a mean square norm of 1, so that `penalty` (the usual C)
    means the same on any data. If it is None, it is chosen on a held-out fifth of the `groups`.
    """
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    features -= centre
    scale = float(np.sqrt(np.einsum("ij,ij->i", features, features).mean())) or 1.0
    features /= scale
    signs = np.where(targets[:, None] == np.arange(classes), 1, -1).astype(np.float32)
    zeros = np.zeros((features.shape[1], classes), np.float32)
    svm = LinearSVM(zeros, signs.mean(axis=0))
    # NumPy and SciPy each bundle a BLAS, and the two thread pools compete for the cores.
    with threadpool_limits(1, "blas"):
        if penalty is None:
            penalty, svm = _choose_penalty(features, signs, groups, svm, seed)
        svm = _solve(features, signs, penalty, svm)
    return LinearSVM(svm.weights / scale, svm.biases - centre @ svm.weights / scale)


def _solve(
    features: np.ndarray,
    signs: np.ndarray,
    penalty: float,
    start: LinearSVM,
    tolerance: float = 1e-5,
) -> LinearSVM:
    """Minimise `|w|² / 2 + penalty Σ max(0, 1 - sign (w x + b))²`. A sign of 0 omits its row."""
    # The bias acts like a feature of this size, which keeps the problem well conditioned.
    bias_scale = np.float32(0.1)

    def unpack(flat: np.ndarray) -> LinearSVM:
        stacked = flat.astype(np.float32).reshape(-1, signs.shape[1])
        return LinearSVM(stacked[:-1], stacked[-1] * bias_scale)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        svm = unpack(flat)
        errors = signs * np.maximum(1 - signs * svm.margins(features), 0)
        loss = np.square(svm.weights).sum(dtype=float) / 2 + penalty * np.square(errors).sum(
            dtype=float
        )
        weight_gradient = svm.weights - 2 * penalty * (errors.T @ features).T
        bias_gradient = -2 * penalty * bias_scale * errors.sum(axis=0)
        return loss, np.vstack([weight_gradient, bias_gradient], dtype=float).ravel()

    first = np.vstack([start.weights, start.biases / bias_scale], dtype=float).ravel()
    options = {"maxiter": 300, "ftol": tolerance, "maxcor": 5}
    return unpack(minimize(objective, first, jac=True, method="L-BFGS-B", options=options).x)


def _choose_penalty(
    features: np.ndarray, signs: np.ndarray, groups: np.ndarray, svm: LinearSVM, seed: int
) -> tuple[float, LinearSVM]:
    """Raise the penalty, warm-starting each fit, until the held-out loss rises."""
    names = np.random.default_rng(seed).permutation(np.unique(groups))
    held_out = np.isin(groups, names[: round(_HELD_OUT_FRACTION * len(names))])
    if held_out.sum() < _MIN_HELD_OUT or not (signs[~held_out] > 0).any(axis=0).all():
        return 1.0, svm
    lowest, chosen = np.inf, (1.0, svm)
    for penalty in _PENALTIES:
        svm = _solve(features, signs * ~held_out[:, None], penalty, svm, tolerance=1e-4)
        loss = np.square(np.maximum(1 - signs[held_out] * svm.margins(features)[held_out], 0)).sum()
        if loss >= lowest:
            break
        lowest, chosen = loss, (float(penalty), svm)
    return chosen
