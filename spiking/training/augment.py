"""Random changes to a training batch, made on the batch's own device.

A batch is `(batch, height, width, time, channel)`. Nothing is mirrored unless asked, and time is
never reversed, since either can change a label.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from spiking.utils.lazy import LazyModule

if TYPE_CHECKING:
    import torch
    from torch import Tensor
    from torch.nn import functional
else:
    torch = LazyModule("torch")
    functional = LazyModule("torch.nn.functional")


_WARP_KNOTS = 5, 5


@dataclass(frozen=True)
class Augmentation:
    """The maximum strength of each random change.

    Parameters
    ----------
    shift, zoom, warp : float
        Translation, change of scale and smooth elastic distortion, as fractions of the view.
    rotation : float
        Degrees. Each axis turns by its own angle, so this also shears.
    turn : float
        Degrees of a further rotation that does not shear.
    flip : bool
        Mirror left and right.
    gain : float
        Values are multiplied by up to e^±gain, as by a camera of another sensitivity.
    blanking : float
        The probability that a time step is emptied.
    stretch : float
        Times are multiplied by up to e^±stretch, as by a slower or a faster performer.
    jitter : float
        A delay of the whole clip, as a fraction of the window.
    dither : float
        A further change of each pixel's timing, in steps.
    noise : float
        Stray events, as a fraction of the clip's counts above zero.
    mixing : float
        The CutMix probability.
    spared : float
        The fraction of each batch that is left as it is.
    """

    shift: float = 0.0
    zoom: float = 0.0
    rotation: float = 0.0
    warp: float = 0.0
    flip: bool = False
    gain: float = 0.0
    blanking: float = 0.0
    mixing: float = 0.0
    stretch: float = 0.0
    jitter: float = 0.0
    turn: float = 0.0
    dither: float = 0.0
    noise: float = 0.0
    spared: float = 0.0

    def __call__(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The changed batch, and its `(batch, class)` target probabilities."""
        if count := min(round(self.spared * len(batch)), len(batch) - 1):
            changed, mixed = replace(self, spared=0)(batch[count:], targets[count:])
            return torch.cat([batch[:count], changed]), torch.cat([targets[:count], mixed])
        if self.shift or self.zoom or self.rotation or self.warp or self.flip or self.turn:
            batch = self._transformed(batch)
        if self.noise:
            active = (batch > 0).float().mean((1, 2, 3, 4), keepdim=True)
            batch = batch + (torch.rand(batch.shape, device=batch.device) < self.noise * active)
        if self.stretch or self.jitter or self.dither:
            batch = self._retimed(batch)
        if self.gain or self.blanking:
            batch = self._scaled(batch)
        return self._cutmix(batch, targets) if self.mixing else (batch, targets)

    def _retimed(self, batch: Tensor) -> Tensor:
        """Each step's counts move whole to another step, so that none is repeated or skipped."""
        (count, _, _, steps, channels), device = batch.shape, batch.device
        rows = batch.reshape(count, -1, steps * channels).float()
        speed, delay = torch.rand(2, count, 1, 1, 1, device=device)
        times = torch.arange(steps, device=device)[:, None] + 0.5
        times = times * torch.exp(self.stretch * (2 * speed - 1)) + self.jitter * steps * delay
        if self.dither:
            offsets = 2 * torch.rand(*rows.shape[:2], 1, channels, device=device) - 1
            times = times + self.dither * offsets
        # An added last step takes all that is delayed past the end.
        columns = times.long().clamp(0, steps) * channels + torch.arange(channels, device=device)
        result = rows.new_zeros(*rows.shape[:2], (steps + 1) * channels)
        result.scatter_add_(2, columns.flatten(2).expand_as(rows), rows)
        return result[..., : steps * channels].reshape(batch.shape)

    def _scaled(self, batch: Tensor) -> Tensor:
        count, _, _, steps, channels = batch.shape
        factors = torch.exp(self.gain * (2 * torch.rand(count, 1, device=batch.device) - 1))
        factors = factors * (torch.rand(count, steps, device=batch.device) >= self.blanking)
        # Spelling out the channels gives torch long rows to vectorise over.
        return batch * factors.repeat_interleave(channels, 1).view(count, 1, 1, steps, channels)

    def _transformed(self, batch: Tensor) -> Tensor:
        count, height, width = batch.shape[:3]
        rows, columns = (
            part.floor() for part in self._source_pixels(count, height, width, batch.device)
        )
        inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        first_pixels = torch.arange(count, device=batch.device)[:, None, None] * (height * width)
        # Row 0 is an added empty pixel, for all that comes from outside the view.
        sources = ((rows * width + columns).long() + (first_pixels + 1)) * inside
        pixels = functional.pad(batch.reshape(count * height * width, -1), (0, 0, 1, 0))
        return pixels.index_select(0, sources.flatten()).view(batch.shape)

    def _source_pixels(
        self, count: int, height: int, width: int, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """The row and the column that each pixel of each sample is taken from."""
        draws = 2 * torch.rand(7, count, 1, 1, device=device) - 1
        angle, slant, zoom, stretch, across, down, side = draws
        y = torch.arange(height, device=device)[:, None] - (height - 1) / 2
        x = torch.arange(width, device=device) - (width - 1) / 2
        x = x * (torch.exp(self.zoom * (zoom + stretch / 2)) * (side.sign() if self.flip else 1))
        y = y * torch.exp(self.zoom * (zoom - stretch / 2))
        down, across = down * self.shift, across * self.shift
        if self.warp:
            knots = self.warp * (2 * torch.rand(2, count, *_WARP_KNOTS, device=device) - 1)
            bends = functional.interpolate(
                knots, (height, width), mode="bilinear", align_corners=True
            )
            down, across = down + bends[0], across + bends[1]
        # The two axes turn by different angles, which shears as well as rotates.
        turn_x, turn_y = (math.radians(self.rotation) * (angle + s) / 1.5 for s in (slant, -slant))
        if self.turn:
            rigid = math.radians(self.turn) * (2 * torch.rand(count, 1, 1, device=device) - 1)
            turn_x, turn_y = turn_x + rigid, turn_y + rigid
        rows = y * turn_y.cos() + x * turn_x.sin() + (down + 0.5) * height
        return rows, x * turn_x.cos() - y * turn_y.sin() + (across + 0.5) * width

    def _cutmix(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each class counts by its share of the events in the mixed clip."""
        count, height, width = batch.shape[:3]
        chance, area, across, down = torch.rand(4, count, 1, 1, device=batch.device)
        half_side = area.sqrt() / 2 * (chance < self.mixing)
        y = (torch.arange(height, device=batch.device)[:, None] + 0.5) / height
        x = (torch.arange(width, device=batch.device) + 0.5) / width
        in_box = ((y - down).abs() < half_side) & ((x - across).abs() < half_side)
        mixed = torch.where(in_box[..., None, None], batch.roll(1, 0), batch)
        activity = mixed.flatten(3).sum(3, dtype=torch.float32).abs()
        weight = (activity * in_box).sum((1, 2)) / activity.sum((1, 2)).clamp(min=1e-9)
        return mixed, torch.lerp(targets, targets.roll(1, 0), weight[:, None])
