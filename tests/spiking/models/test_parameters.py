from typing import Literal

import numpy as np
import pytest

from spiking.errors import SpikingError
from spiking.models import Classifier
from spiking.models.parameters import Count, Counts, Fraction, Positive, check_parameters


class Model(Classifier):
    epochs: Count = 1
    rate: Positive = 0.1
    dropout: Fraction | None = None
    encoder: Literal["frq", "sae"] = "frq"
    widths: Counts = (8,)
    augment: bool = True


@pytest.mark.parametrize(
    ("name", "good", "bad", "wanted"),
    [
        ("epochs", 1, 0, ">= 1"),
        ("epochs", np.int64(3), 2.5, "int"),
        ("epochs", 2, True, "int"),
        ("epochs", 5, "5", "int"),
        ("rate", 1, 0, "> 0"),
        ("rate", np.float32(0.1), float("nan"), "> 0"),
        ("rate", 1e9, float("inf"), "<="),
        ("dropout", 1, 1.01, "<= 1"),
        ("dropout", None, -0.1, ">= 0"),
        ("encoder", "sae", "lif", "Choose from: frq, sae"),
        ("widths", [8, 16], [8, 0], ">= 1"),
        ("widths", (8,), (), "length >= 1"),
        ("augment", False, "no", "bool"),
    ],
)
def test_values_on_each_side_of_a_limit(name, good, bad, wanted):
    check_parameters(Model(**{name: good}))
    with pytest.raises(SpikingError, match=f"{name} of Model cannot be .*{wanted}"):
        check_parameters(Model(**{name: bad}))
