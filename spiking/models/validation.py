"""Scoring a model's evidence on clips that it did not learn from."""

import numpy as np

# One confident mistake must not outweigh everything else.
_LEAST_PROBABILITY = 1e-6


def validation_totals(evidence: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """The number of right answers, and the summed cross-entropy. No answer is a wrong one."""
    totals = evidence.sum(axis=1)
    hits = (evidence.argmax(axis=1) == targets) & (totals > 0)
    probabilities = evidence[np.arange(len(targets)), targets] / np.where(totals, totals, 1)
    return float(hits.sum()), float(-np.log(probabilities.clip(_LEAST_PROBABILITY)).sum())
