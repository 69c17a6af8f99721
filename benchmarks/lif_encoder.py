"""How far the stepped LIF encoder is from the paper's per-event one, at several step lengths.

Give it recordings, or nothing for one simulated gesture. It takes the first 2 s of each.
"""

import sys
from pathlib import Path

import torch

import spiking
from spiking.encoders import sliding
from spiking.nn.encoder import LIFEncoder, SteppedLIFEncoder

WINDOW_US, LONGEST_US = 50_000, 2_000_000


def stepped_counts(events: spiking.Events, step_us: int) -> torch.Tensor:
    encoder, state, windows = SteppedLIFEncoder(step_us), None, []
    for window in sliding(events, WINDOW_US):
        counts = torch.from_numpy(spiking.encode(window, "count", window_us=step_us))
        spikes, state = encoder(counts[None], state)
        windows.append(spikes.sum(1))
    return torch.stack(windows, 1)


if __name__ == "__main__":
    clips = {Path(path).name: spiking.read(path) for path in sys.argv[1:]}
    clips = clips or {"simulated gesture": spiking.dataset("gestures").recordings[0].events()}
    print("| Recording | Step, ms | Spikes, of per-event | Same count, of firing cells |")
    print("|---|--:|--:|--:|")
    for name, clip in clips.items():
        events = next(sliding(clip, LONGEST_US))
        exact, _ = LIFEncoder(WINDOW_US)(events)
        for step_us in (1000, 5000, 10_000, 50_000):
            stepped = stepped_counts(events, step_us)
            same = (stepped == exact)[stepped + exact > 0].float().mean()
            print(
                f"| {name} | {step_us // 1000} | {stepped.sum() / exact.sum():.1%} | {same:.1%} |"
            )
