"""The frame CNN that `snn` is compared with."""

from functools import partial

import torch
from torch import Tensor, nn

from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import CountEncoder
from spiking.models.layout import AUGMENTATION, DEEP, Layout, plan_input_and_layers
from spiking.models.parameters import (
    Ceiling,
    Count,
    Counts,
    Fraction,
    Memory,
    NonNegative,
    Positive,
    Steps,
)
from spiking.models.torch_classifier import TorchClassifier
from spiking.planning.epochs import is_large_set
from spiking.planning.pictures import one_picture_is_enough
from spiking.planning.plan import USUAL
from spiking.planning.timing import plan_timing

_LEARNING_RATE = 0.01
# Of whole channels, as in `snn`. Dropping single steps hardly regularises.
_DROPOUT = 0.2
# Over time, convolutions of pictures stride by up to 4 steps, while that leaves 8 frames.
_MAX_TIME_STRIDE, _MIN_FRAMES = 4, 8


class StackSteps(nn.Module):
    """`(batch, height, width, time, channel)` as an image, with the steps stacked or summed."""

    def __init__(self, sums: bool) -> None:
        super().__init__()
        self.sums = sums

    def forward(self, batch: Tensor) -> Tensor:
        return (batch.sum(3) if self.sums else batch.flatten(3)).permute(0, 3, 1, 2)


class OverTime(nn.Module):
    """`frames` takes `taps` steps as channels, every `stride` steps. `series` runs along those."""

    def __init__(self, taps: int, stride: int, frames: nn.Module, series: nn.Module) -> None:
        super().__init__()
        self.taps, self.stride, self.frames, self.series = taps, stride, frames, series

    def forward(self, batch: Tensor) -> Tensor:
        padding = 0, 0, self.taps - self.stride, -batch.shape[3] % self.stride
        stacks = nn.functional.pad(batch, padding).unfold(3, self.taps, self.stride).movedim(3, 1)
        features = self.frames(stacks.flatten(0, 1)).unflatten(0, (batch.shape[0], -1))
        logits: Tensor = self.series(features.transpose(1, 2))
        return logits


class CNN(TorchClassifier):
    """Convolutions with batch norm and ReLU, on a clip's count frames stacked as channels.

    With a memory it takes a few frames at a time, and convolves over time where `snn` has delays.
    The two are of about the same size. The parameters mean what they do for
    `spiking.models.snn.SNN`, and `sum_steps` adds the frames up instead of stacking them.
    """

    steps: Steps | None = None
    step_us: Count | None = None
    memory: Memory | None = None
    side: Count | None = None
    ceiling: Ceiling | None = None
    compress: bool | None = None
    first_kernel: Count | None = None
    channels: Counts | None = None
    strides: Counts | None = None
    dense: Counts | None = None
    pool: Count | None = None
    global_pool: bool | None = None
    sum_steps: bool | None = None
    learning_rate: Positive | None = None  # type: ignore[assignment]
    weight_decay: NonNegative | None = None  # type: ignore[assignment]
    batch_size: Count | None = None  # type: ignore[assignment]
    muon_rate: Fraction | None = None

    planned = (
        *TorchClassifier.planned,
        "weight_decay",
        "sum_steps",
        "muon_rate",
        "batch_size",
        "learning_rate",
    )
    default_samples = 60_000
    usual_augmentation = AUGMENTATION

    def make_encoder(self, profile: DataProfile) -> CountEncoder:
        plan = self.plan_
        plan_timing(plan, profile.clip_sample)
        if plan.value("global_pool"):
            plan.choose("muon_rate", 0.0, "With Muon, a CNN's sums over the picture overfit.")
        encoder = plan_input_and_layers(plan, profile)
        is_free = not (plan.value("dense") or plan.is_given("steps"))
        if (
            is_free
            and not is_large_set(plan, profile)
            and one_picture_is_enough(plan, profile.clip_sample)
        ):
            plan.choose(
                "sum_steps", True, "One picture is enough, and a stack would be overfitted."
            )
        plan.choose("learning_rate", _LEARNING_RATE, USUAL)
        return encoder

    def build_network(self) -> nn.Module:
        layout, steps = Layout.of(self.setting), self.encoder_.steps
        stride = min(max(steps // _MIN_FRAMES, 1), _MAX_TIME_STRIDE) if layout.channels else 1
        stride, taps = (
            (stride, max(stride, layout.input_taps)) if layout.remembers else (steps,) * 2
        )
        sums = self.setting("sum_steps", False)
        convolutions, features = layout.convolutions(
            (2 if sums else 2 * taps, *self.encoder_.shape[1:])
        )
        frames = nn.Sequential(StackSteps(sums))
        for convolution in convolutions:
            frames.append(nn.Conv2d(*convolution, bias=False))
            frames.extend([nn.BatchNorm2d(convolution.outputs), nn.ReLU(inplace=True)])
        if (side := layout.pooled_block(self.encoder_.shape[1:])) > 1 or layout.pools:
            frames.append(nn.AvgPool2d(side))
        frames.append(nn.Flatten()).to(memory_format=torch.channels_last)
        if not layout.dense:
            return frames.append(nn.Linear(features, len(self.classes_)))
        series = nn.Sequential()
        for outputs, kernel, spacing in layout.dense:
            dilation = max(round(spacing / stride), 1)
            series.append(nn.ConstantPad1d(((kernel - 1) * dilation, 0), 0))
            series.append(nn.Conv1d(features, outputs, kernel, dilation=dilation, bias=False))
            series.extend([nn.BatchNorm1d(outputs), nn.ReLU(inplace=True), nn.Dropout1d(_DROPOUT)])
            features = outputs
        series.extend(
            [nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(features, len(self.classes_))]
        )
        return OverTime(taps, stride, frames, series)


DEEP_CNN = partial(
    CNN,
    **DEEP,
    channels=(32, 64, 128, 128, 160),
    strides=(2, 2, 1, 2, 2),
    compress=False,
    batch_size=32,
    muon_rate=0.015,
    gain=0.2,
)
