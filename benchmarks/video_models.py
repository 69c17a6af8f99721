"""NeuroIV's four networks at the paper's size: a training step, time per frame, and encoding.

It needs no network: the backbones have random weights, which take as long as ImageNet's. A clip is
2 s at the paper's 4 million events a second on 346x260, as 40 frequency frames.
"""

import argparse
from time import perf_counter

import numpy as np
import torch

from baselines.video.classifier import C3D, CNN_LSTM, LRCN, MICT, VideoClassifier
from benchmarks.timing import Call
from spiking.events import Events
from spiking.training.loop import Trainer
from spiking.utils.parallel import core_count, parallel_map

CLASSES, EVENTS, DURATION_US = 16, 8_000_000, 2_000_000
MODELS = {
    "cnn-lstm": CNN_LSTM(weights="random"),
    "lrcn": LRCN(),
    "c3d": C3D(),
    "mict": MICT(weights="random"),
}


def busy_clip() -> Events:
    random = np.random.default_rng(0)
    x, y, p = (random.integers(0, limit, EVENTS, np.int32) for limit in (346, 260, 2))
    return Events(np.arange(EVENTS) * DURATION_US // EVENTS, x, y, p, 346, 260)


def best_seconds(call: Call, repeats: int) -> float:
    seconds = []
    for _ in range(1 + repeats):
        started = perf_counter()
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(perf_counter() - started)
    return min(seconds)


def measure(name: str, width: float, clip: Events, batch_size: int, repeats: int) -> None:
    model: VideoClassifier = MODELS.pop(name).set_params(width=width, epochs=1, batch_size=2)
    model.fit([clip] * CLASSES, range(CLASSES))
    clips = [clip] * 2 * core_count()
    encoding = best_seconds(lambda: list(parallel_map(model.encoder_.windows, clips)), 2) / len(
        clips
    )
    windows = model.encode(clip)
    batch = model.as_batch(windows.samples.repeat(batch_size, 0))
    targets = torch.eye(CLASSES, device=batch.device)[torch.arange(batch_size) % CLASSES]
    recipe = model.make_recipe()
    trainer = Trainer(model.network_.train(), model.objective(), recipe)
    step = best_seconds(lambda: trainer.step(batch, targets), repeats)
    if not trainer.totals.isfinite().all():
        raise SystemExit(f"{name}'s loss is not finite")
    model.network_.eval()
    per_frame = model.seconds_per_frame(clip, repeats)
    parameters = sum(parameter.numel() for parameter in model.network_.parameters())
    print(
        f"| {name} | {parameters:,} | {step * 1e3:,.1f} | {per_frame * 1e3:.3g} "
        f"| {encoding * 1e3:.1f} | {encoding * batch_size / step:.1%} |",
        flush=True,
    )
    if batch.is_cuda:
        estimate = model.footprint(model.size_).training_bytes(batch_size, "cuda")
        memory[name] = torch.cuda.max_memory_allocated(), estimate


if __name__ == "__main__":
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--batch-size", type=int, default=16 if on_gpu else 2)
    parser.add_argument("--repeats", type=int, default=5 if on_gpu else 1)
    parser.add_argument("--width", type=float, default=1.0)
    options = parser.parse_args()
    device = torch.cuda.get_device_name() if on_gpu else "no GPU"
    print(f"{device}, {core_count()} CPU cores, batches of {options.batch_size}, random weights\n")
    print(
        "| Model | Trained parameters | Training step, ms | Inference, ms a frame "
        "| Encoding, ms a clip | Encoding against one epoch |\n|---|--:|--:|--:|--:|--:|"
    )
    clip, memory = busy_clip(), {}
    for name in options.models:
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        measure(name, options.width, clip, options.batch_size, options.repeats)
    for name, (peak, estimate) in memory.items():
        print(f"{name}: {peak / 2**30:.2f} GiB at the peak, estimated as {estimate / 2**30:.2f}")
