import pytest
import torch

from spiking.nn.cpu import chain, packing


@pytest.fixture(scope="module")
def dirty_memory():
    """A kernel that reads what it has not written then gives NaN, or a wild offset."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chain, "buffer", lambda *shape: packing.buffer(*shape).fill_(torch.nan))
        yield
