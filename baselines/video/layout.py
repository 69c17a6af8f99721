"""The tensor layouts of the video networks."""

import torch
from torch import Tensor, nn


def as_video(batch: Tensor) -> Tensor:
    """From `(batch, height, width, time, channel)` bytes to 0 to 1 in three channels.

    The result is `(batch, channel, time, height, width)`, with the channels last in memory.
    """
    video = (batch / 255).expand(-1, -1, -1, -1, 3).permute(0, 4, 3, 1, 2)
    return video.contiguous(memory_format=torch.channels_last_3d)


def as_images(video: Tensor) -> Tensor:
    """Every frame of a video batch as one batch of images."""
    return video.transpose(1, 2).flatten(0, 1)


def channels_last(network: nn.Module) -> None:
    """Lay out the convolutions' weights as the CPU's and the GPU's quickest kernels want them."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in network.parameters():
        if parameter.ndim in layouts:
            parameter.data = parameter.data.contiguous(memory_format=layouts[parameter.ndim])
