"""A training step of `snn-vgg` on a GPU, against SpikingJelly.

    python -m benchmarks.gpu_training IMAGES.npz [BATCH_SIZE ...]

The network is trained for a few epochs on the images filmed by the simulated camera. Both sides
use bfloat16, channels-last convolutions and fused AdamW, in the same loop, with no augmentation.
SpikingJelly picks its own fastest back end for the device.
"""

import sys

import numpy as np
import torch

import spiking
from benchmarks.peer_networks import PeerNetwork, spikingjelly_neuron
from benchmarks.timing import print_header, print_row, race
from spiking.simulate import Rig
from spiking.training.graphs import GraphedStep
from spiking.training.loop import Recipe, Trainer

STEPS_TIMED = 10

torch.compiler.config.recompile_limit = 64


def stepper(network, forward, batch, targets, graphs):
    def objective(x, shares):
        logits = forward(x)
        return torch.nn.functional.cross_entropy(logits, shares), logits

    # The weights stay as trained, so that both sides keep firing alike.
    trainer = Trainer(network.train(), objective, Recipe(1, len(targets), 0.0))
    step = GraphedStep(trainer.step) if graphs else trainer.step

    def steps():
        for _ in range(STEPS_TIMED):
            step(batch, targets)
        torch.cuda.synchronize()

    steps()
    return steps


def peak_gigabytes(steps):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    steps()
    return (torch.cuda.max_memory_allocated() - before) / 1e9


def main(path, *sizes):
    with np.load(path) as file:
        images, labels = file["images"][::16], file["labels"][::16].astype(int)
    clips = [Rig().record(image, seed=index) for index, image in enumerate(images)]
    model = spiking.model("snn-vgg", epochs=10).fit(clips, labels)
    torch.backends.cudnn.benchmark = True
    ours = model.network_
    peer = PeerNetwork(ours, spikingjelly_neuron).cuda()
    compiled = torch.compile(peer, dynamic=False)
    by_layer = PeerNetwork(
        ours, lambda *neuron: torch.compile(spikingjelly_neuron(*neuron), dynamic=False)
    ).cuda()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    print_header()
    for size in map(int, sizes or (64, 16)):
        chosen = np.linspace(0, len(clips) - 1, size, dtype=int)
        x = torch.tensor(np.stack([model.inputs(clips[i])[0] for i in chosen])).float().cuda()
        targets = torch.eye(len(model.classes_))[labels[chosen]].cuda()
        by_pixel, by_time = (
            x.permute(0, 3, 4, 1, 2).contiguous().permute(0, 3, 4, 1, 2),
            x.permute(1, 0, 3, 4, 2).contiguous(),
        )
        entries = {
            "ours": (ours, lambda x: ours(x)[0].mean(1), by_pixel, targets, True),
            "ours, no graph": (ours, lambda x: ours(x)[0].mean(1), by_pixel, targets, False),
            "SpikingJelly": (peer, peer, by_time, targets, False),
            "SpikingJelly, CUDA graph": (peer, peer, by_time, targets, True),
            "SpikingJelly, compiled": (peer, compiled, by_time, targets, False),
            "SpikingJelly, compiled, CUDA graph": (peer, compiled, by_time, targets, True),
            "SpikingJelly, compiled neurons, CUDA graph": (
                by_layer,
                by_layer,
                by_time,
                targets,
                True,
            ),
        }
        steppers = {name: stepper(*entry) for name, entry in entries.items()}
        times = {name: seconds / STEPS_TIMED for name, seconds in race(steppers).items()}
        for name, seconds in times.items():
            memory = "" if entries[name][-1] else f", {peak_gigabytes(steppers[name]):.2f} GB"
            print(f"  {name}: {seconds * 1e3:.2f} ms{memory}", file=sys.stderr)
        del times["ours, no graph"]
        print_row(f"snn-vgg training step, batch {size}", times)


if __name__ == "__main__":
    main(*sys.argv[1:])
