from typing import Literal

import numpy as np
import pytest
from sklearn.base import BaseEstimator

from spiking.errors import SpikingError
from spiking.models.parameters import Count, Positive, Share, check_parameters


class Model(BaseEstimator):
    def __init__(
        self,
        epochs: Count = 1,
        rate: Positive = 0.1,
        dropout: Share | None = None,
        encoder: Literal["frq", "sae"] = "frq",
        widths: tuple[Count, ...] = (8,),
        augment: bool = True,
    ):
        self.epochs, self.rate, self.dropout = epochs, rate, dropout
        self.encoder, self.widths, self.augment = encoder, widths, augment


@pytest.mark.parametrize(
    ("name", "good", "bad", "wanted"),
    [
        ("epochs", 1, 0, "a whole number of at least 1"),
        ("epochs", np.int64(3), 2.5, "a whole number"),
        ("epochs", 2, True, "a whole number"),
        ("epochs", 5, "5", "a whole number"),
        ("rate", 1, 0, "a number above 0"),
        ("rate", np.float32(0.1), float("nan"), "a number above 0"),
        ("rate", 1e9, float("inf"), "a number above 0"),
        ("dropout", 1, 1.01, "at most 1 or none"),
        ("dropout", None, -0.1, "at least 0"),
        ("encoder", "sae", "lif", "one of frq, sae"),
        ("widths", [8, 16], [8, 0], "a list in which each item is a whole number"),
        ("widths", (8,), (), "a list"),
        ("augment", False, "no", "true or false"),
    ],
)
def test_values_on_each_side_of_a_limit(name, good, bad, wanted):
    check_parameters(Model(**{name: good}))
    with pytest.raises(SpikingError, match=f"{name} of Model must be .*{wanted}"):
        check_parameters(Model(**{name: bad}))
