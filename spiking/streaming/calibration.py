"""What a detector knows of a model: how sure it may be, and what its classes look like inside."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

# The directions that describe a class, and those that describe everything else.
_RANK, _BACKGROUND_RANK = 8, 32
# Most held-out clips pass, but not the oddest, since unknown movement would then pass too.
_PASSING_PERCENTILE, _MARGIN = 90, 1.5
_SHARPNESSES = np.geomspace(0.25, 8, 31)


@dataclass(frozen=True)
class Calibration:
    """It is stored in the model's file. The default trusts the model as it is.

    Attributes
    ----------
    sharpness : float
        The evidence is raised to this power: the inverse of a softmax temperature.
    max_novelty : float
        A window is unfamiliar if more than this share of its features lies outside its class's
        subspace.
    subspaces, background : bytes
        float16 bases: `(class, rank, feature)`, and `(rank, feature)` for what is no class.
    features : int
    held_out : int
        The number of windows, not learned from, that gave the first two values.
    """

    sharpness: float = 1.0
    max_novelty: float = 1.0
    subspaces: bytes = field(default=b"", repr=False)
    background: bytes = field(default=b"", repr=False)
    features: int = 0
    held_out: int = 0

    @classmethod
    def of(cls, by_class: list[np.ndarray], background: np.ndarray) -> "Calibration":
        """With the subspaces of each class's `(window, feature)` values, and the background's."""
        subspaces = np.stack([_basis(own, _RANK) for own in by_class])
        others = _basis(background, _BACKGROUND_RANK).tobytes() if len(background) else b""
        return cls(subspaces=subspaces.tobytes(), background=others, features=subspaces.shape[2])

    def probabilities(self, evidence: np.ndarray) -> np.ndarray:
        """For `(..., class)` evidence. No answer stays all zeros."""
        tiny = np.finfo(float).tiny
        powers = (evidence / (evidence.max(-1, keepdims=True) + tiny)) ** self.sharpness
        return powers / (powers.sum(-1, keepdims=True) + tiny)

    def novelty(self, features: np.ndarray, index: int) -> float:
        """From 0 for features just like those of the class `index`, to 1."""
        return _share_outside(self._subspaces[index], _unit(features))

    def is_familiar(self, features: np.ndarray | None, index: int) -> bool:
        """Whether the features suit the class, and suit it better than the background."""
        if features is None or not self.features:
            return True
        novelty = self.novelty(features, index)
        return novelty <= self.max_novelty and novelty < self.background_novelty(features)

    def background_novelty(self, features: np.ndarray) -> float:
        return _share_outside(self._background, _unit(features))

    @cached_property
    def _subspaces(self) -> np.ndarray:
        return _floats(self.subspaces).reshape(-1, _RANK, self.features)

    @cached_property
    def _background(self) -> np.ndarray:
        return _floats(self.background).reshape(-1, self.features)


def novelty_limit(novelties: list[float]) -> float:
    """`max_novelty`, from the novelties of held-out windows."""
    return _MARGIN * float(np.percentile(novelties, _PASSING_PERCENTILE))


def best_sharpness(evidence: np.ndarray, targets: np.ndarray) -> float:
    """Temperature scaling (Guo et al. 2017) on held-out `(window, class)` evidence.

    As in Platt's method, one error is added, so that a few easy clips cannot make it certain.
    """
    count, classes = evidence.shape
    truth = (np.eye(classes)[targets] * count + 1 / classes) / (count + 1)
    losses = [
        -np.sum(truth * np.log(Calibration(one).probabilities(evidence) + 1e-9))
        for one in _SHARPNESSES
    ]
    return float(_SHARPNESSES[np.argmin(losses)])


def _unit(features: np.ndarray) -> np.ndarray:
    """Square roots keep a few busy neurons from deciding."""
    roots = np.sqrt(np.abs(features), dtype=np.float32)
    return roots / (np.linalg.norm(roots, axis=-1, keepdims=True) + 1e-12)


def _basis(features: np.ndarray, rank: int) -> np.ndarray:
    _, sizes, directions = np.linalg.svd(_unit(features), full_matrices=False)
    kept = directions[:rank] * (sizes[:rank, None] > 1e-4)
    return np.pad(kept, ((0, rank - len(kept)), (0, 0))).astype("<f2")


def _share_outside(basis: np.ndarray, unit: np.ndarray) -> float:
    inside = basis @ unit
    return 1 - float(inside @ inside)


def _floats(stored: bytes) -> np.ndarray:
    return np.frombuffer(stored, "<f2").astype(np.float32)
