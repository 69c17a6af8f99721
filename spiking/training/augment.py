"""Random changes to a training batch, made on the batch's own device.

A batch is `(batch, height, width, time, channel)`. Events are moved whole, so counts stay integers.
Nothing is mirrored unless asked, and time is never reversed, since either can change a label.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Augmentation:
    """The largest changes. `shift` and `zoom` are shares of the view, and `rotation` is in degrees.

    `mixing` is the chance that a box of a clip is replaced with that box of another.
    """

    shift: float = 0.0
    zoom: float = 0.0
    rotation: float = 0.0
    flip: bool = False
    mixing: float = 0.0

    def __call__(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The changed batch, and its `(batch, class)` target shares."""
        if self.shift or self.zoom or self.rotation or self.flip:
            batch = self._moved(batch)
        return self._mixed(batch, targets) if self.mixing else (batch, targets)

    def _moved(self, batch: Tensor) -> Tensor:
        count, height, width = batch.shape[:3]
        angle, zoom, stretch, across, down, side = (
            2 * torch.rand(6, count, 1, 1, device=batch.device) - 1
        )
        y = torch.arange(height, device=batch.device)[:, None] - (height - 1) / 2
        x = torch.arange(width, device=batch.device) - (width - 1) / 2
        angle = angle * math.radians(self.rotation)
        scale_x = torch.exp(self.zoom * (zoom + stretch / 2)) * (side.sign() if self.flip else 1)
        scale_y = torch.exp(self.zoom * (zoom - stretch / 2))
        x, y = x * scale_x, y * scale_y
        columns = (
            x * angle.cos() + ((across * self.shift + 0.5) * width) - y * angle.sin()
        ).floor()
        rows = (y * angle.cos() + ((down * self.shift + 0.5) * height) + x * angle.sin()).floor()
        inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        first_pixels = torch.arange(count, device=batch.device)[:, None, None] * (height * width)
        # Row 0 is an added empty pixel, for all that comes from outside the view.
        sources = ((rows * width + columns).long() + (first_pixels + 1)) * inside
        pixels = functional.pad(batch.reshape(count * height * width, -1), (0, 0, 1, 0))
        return pixels.index_select(0, sources.flatten()).view(batch.shape)

    def _mixed(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each class counts by its share of the events in the mixed clip."""
        count, height, width = batch.shape[:3]
        chance, area, across, down = torch.rand(4, count, 1, 1, device=batch.device)
        reach = area.sqrt() / 2 * (chance < self.mixing)
        y = (torch.arange(height, device=batch.device)[:, None] + 0.5) / height
        x = (torch.arange(width, device=batch.device) + 0.5) / width
        in_box = ((y - down).abs() < reach) & ((x - across).abs() < reach)
        mixed = torch.where(in_box[..., None, None], batch.roll(1, 0), batch)
        activity = mixed.flatten(3).sum(3, dtype=torch.float32).abs()
        share = (activity * in_box).sum((1, 2)) / activity.sum((1, 2)).clamp(min=1e-9)
        return mixed, torch.lerp(targets, targets.roll(1, 0), share[:, None])
