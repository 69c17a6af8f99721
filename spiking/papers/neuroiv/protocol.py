"""Running the paper's experiments on whatever part of them a data set allows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sklearn.base import clone

from spiking.data import Dataset, dataset
from spiking.errors import SpikingError
from spiking.evaluate.folder import file_name
from spiking.evaluate.plan import named_models
from spiking.evaluate.settings import configure
from spiking.models import Classifier
from spiking.papers.neuroiv.findings import Findings
from spiking.papers.neuroiv.published import NETWORKS, TASKS
from spiking.papers.neuroiv.study import Experiments
from spiking.papers.neuroiv.tasks import small_part, split_tasks
from spiking.utils.files import PathLike
from spiking.utils.formatting import counted, say
from spiking.utils.progress import console

MODELS = (*NETWORKS, "snn", "sfnn", "spa", "cnn")
_VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "snn": {f"snn, {mode} LIF": {"lif_encoder": mode} for mode in ("stepped", "per-event")},
    "cnn": {"cnn, summed frame": {"steps": 1, "step_us": None}},
}
_QUICK = {"width": 0.125, "frames": 8, "epochs": 40}
# Inception's cost falls only with the frames' size, and its features are quickly learned.
_QUICK_CNN_LSTM = {"width": 0.0625, "epochs": 20}


def reproduce(
    data: Dataset | PathLike,
    out: PathLike,
    *,
    models: Sequence[str] = MODELS,
    quick: bool = False,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Print Tables IV to VIII, write them and the figures to `out`, and return the page's path.

    The tags `task` and `light` and the paired modalities decide which tables can be made. `quick`
    takes narrow networks and at most ten subjects. `settings` are like `{"c3d.epochs": 5}`.
    Finished runs in `out` are not repeated.
    """
    settings = settings or {}
    if any(key.rpartition(".")[2] == "modality" for key in settings):
        raise SpikingError("Table VII has a column for every modality. Leave modality out.")
    data = dataset(data)
    tasks = split_tasks(data)
    swept = "gesture" if "gesture" in tasks else next(iter(tasks))
    plans = [
        Experiments(
            name,
            small_part(part, seed) if quick else part,
            _models_for(name, models, quick, seed, settings),
            name == swept,
            seed,
        )
        for name, part in tasks.items()
    ]
    with Findings.folder(out) as folder:
        studies = []
        for number, plan in enumerate(plans, 1):
            sizes = f"{counted(len(plan.runs), 'run')} on {counted(len(plan.data), 'clip')}"
            say(console, f"{plan.name}: {sizes}.")
            # A task's name is the user's text, which may not suit a folder.
            name = plan.name if plan.name in TASKS else f"{number}-{file_name(plan.name)}"
            studies.append(plan.carry_out(folder / name))
        return Findings(studies, quick).publish(folder)


def _models_for(
    task: str, names: Sequence[str], quick: bool, seed: int, settings: Mapping[str, Any]
) -> dict[str, Classifier]:
    models = named_models(names, seed)
    for name in models.keys() & NETWORKS:
        if task in TASKS:
            models[name].set_params(frames=TASKS[task].frames)
        if quick:
            models[name].set_params(**_QUICK | (_QUICK_CNN_LSTM if name == "cnn-lstm" else {}))
    configure(models, settings)
    with_variants = {}
    for name, model in models.items():
        with_variants[name] = model
        for title, changes in _VARIANTS.get(name, {}).items():
            with_variants[title] = clone(model).set_params(**changes)
    return with_variants
