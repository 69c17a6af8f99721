"""A delay for snnTorch, which has none. Importing this module needs snnTorch."""

import snntorch
from torch import Tensor

from spiking.nn.delays import delayed


class HiddenDelay(snntorch.Leaky):
    """`spiking.nn.Delay` for one step a call. It has no neurons.

    `snntorch.utils.reset` clears only the `mem` of its own classes, so this is one of those, and
    keeps the latest input there.
    """

    mem: Tensor

    def __init__(self, steps: tuple[int, ...]) -> None:
        super().__init__(beta=0.0, init_hidden=True)
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        # As snnTorch's neurons do, it starts from rest when the batch size changes.
        is_running = self.mem.shape == (len(x), max(self.steps), *x.shape[1:])
        output, state = delayed(x[:, None], self.steps, self.mem if is_running else None)
        self.mem = state.clone()  # snnTorch detaches it in place, which a view does not allow
        return output[:, 0]

    def extra_repr(self) -> str:
        return f"steps={self.steps}"
