"""Public data sets whose files do not hold their pictures upright.

Nothing in such a file says so, which leaves only its published name. SpikingJelly and events-tfds
both swap the axes of CIFAR10-DVS, and they and tonic all turn ASL-DVS upside down.
"""

import os
import re
from collections.abc import Iterable

from spiking.utils.files import PathLike

_CIFAR10_DVS = re.compile(r"cifar10_[a-z]+_\d+\.\w+$")
_ASL_DVS = re.compile(r"[a-y]_\d{4}\.mat")


def is_cifar10_dvs(path: PathLike) -> bool:
    """Its pictures are transposed: the camera's x is the picture's row."""
    return bool(_CIFAR10_DVS.search(os.fspath(path)))


def is_asl_dvs(path: str, variables: Iterable[str]) -> bool:
    """Its rows count from the bottom."""
    is_named = bool(_ASL_DVS.fullmatch(os.path.basename(path)))
    return is_named and set(variables) == {"ts", "x", "y", "pol"}
