from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from spiking import nn
from spiking.nn.freezing import frozen


def test_a_frozen_network_keeps_nothing_of_earlier_calls_or_other_threads():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 5, 3, bias=False), nn.LIF(), nn.Flatten(), nn.Linear(80, 3)
    module = nn.Sequential(*layers, nn.LeakyReadout())
    inputs = [
        4.0 * (torch.rand(samples, 5, 2, 6, 6) < density)
        for samples in (1, 1, 3)
        for density in (0.5, 0.02, 0)
    ] * 8
    with torch.no_grad(), nn.plain_torch():
        expected = [module(x)[0] for x in inputs]
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(frozen(module, (2, 6, 6)), [x.numpy() for x in inputs]))
    for output, truth in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, truth, atol=1e-5)
