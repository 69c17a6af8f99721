"""Run by torchrun. Each rank trains in several ways, and leaves what it found in its own folder."""

import os
import sys
import weakref
from contextlib import redirect_stdout, suppress
from pathlib import Path

import torch

import spiking
from spiking.cli import main
from spiking.models import Classifier
from spiking.ranks import torchrun
from spiking.training import loop
from tests.moving_bars import bars

UNCHANGED = dict.fromkeys(["shift", "zoom", "rotation", "warp", "gain", "blanking"], 0)


def fitted(name, **settings):
    """Batches of 7 and five validation clips, so that the shares are unequal."""
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2 * 8 * 12 * 20, 2))
    module.unused = torch.nn.Parameter(torch.ones(1))
    for parameter in module.parameters():
        parameter.data = torch.linspace(-0.01, 0.01, parameter.numel()).view(parameter.shape)
    own = {"module": module, "layout": "stacked"} if name == "torch" else {"channels": (4,)}
    usual = {"epochs": 2, "batch_size": 7, "device": "cpu"}
    clips, labels = bars(6, seed=1)
    labels[2] = "right"
    model = spiking.model(name, **own | usual | UNCHANGED | settings)
    return model.fit(*bars(14), validation=(clips[:5], labels[:5]))


def outcome(model):
    return {"weights": model.network_.state_dict(), "history": model.history_}


def interrupted_and_resumed(checkpoint):
    schedule = loop._schedule
    loop._schedule = lambda done, shape: schedule(done, shape) if done < 0.5 else sys.exit()
    with suppress(SystemExit):
        fitted("cnn", checkpoint=checkpoint)
    loop._schedule = lambda done, shape: schedule(done, shape) if done > 0.5 else sys.exit(1)
    torch.distributed.barrier()
    resumed = fitted("cnn", checkpoint=checkpoint)
    loop._schedule = schedule
    return resumed


def run(folder):
    own = folder / os.environ["RANK"]
    own.mkdir()
    os.chdir(own)
    tested, predict = [], Classifier.predict
    Classifier.predict = lambda self, clips: tested.extend(map(str, clips)) or predict(self, clips)
    command = ["train", str(folder / "data"), "--model=cnn", "--out=model.safetensors"]
    command += ["--set=epochs=3", "--set=channels=4", "--set=device=cpu", "--set=checkpoint=steps"]
    with torchrun():
        group = weakref.ref(torch.distributed.group.WORLD)
        found = {name: outcome(fitted(name)) for name in ("snn", "torch", "cnn")}
        found["resumed"] = outcome(interrupted_and_resumed(str(folder / "checkpoints")))
        with Path("printed").open("w") as file, redirect_stdout(file), suppress(SystemExit):
            main(command)
    found |= {"tested": tested, "is_group_freed": group() is None}
    torch.save(found, folder / f"{own.name}.pt")


if __name__ == "__main__":
    run(Path(sys.argv[1]))
