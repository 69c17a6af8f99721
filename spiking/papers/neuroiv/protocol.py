"""Running the paper's experiments on whatever part of them a data set allows."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from sklearn.base import clone

from spiking.data import Dataset, dataset
from spiking.errors import SpikingError
from spiking.evaluate.folder import locked
from spiking.evaluate.tables import counted, say
from spiking.files import PathLike
from spiking.models import Classifier
from spiking.papers.neuroiv.findings import RESULTS_NAME, Findings
from spiking.papers.neuroiv.published import NETWORKS, TASKS
from spiking.papers.neuroiv.study import Experiments
from spiking.papers.neuroiv.tasks import small_part, split_tasks
from spiking.papers.settings import configured
from spiking.progress import console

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
    if Path(out, "report.html").exists() and not Path(out, RESULTS_NAME).exists():
        raise SpikingError(f"{out} holds the report of something else. Choose another folder.")
    with locked(out) as folder:
        studies = []
        for number, plan in enumerate(plans, 1):
            sizes = f"{counted(len(plan.runs), 'run')} on {counted(len(plan.data), 'clip')}"
            say(console, f"{plan.name}: {sizes}.")
            # A task's name is the user's text, which may not suit a folder.
            name = plan.name if plan.name in TASKS else f"{number}-{_plain(plan.name)}"
            studies.append(plan.carry_out(folder / name))
        findings = Findings(studies, quick)
        say(Console(), *findings.notices())
        for table in findings.tables().values():
            say(Console(), table, table.caption)
        return findings.write(folder)


def _models_for(
    task: str, names: Sequence[str], quick: bool, seed: int, settings: Mapping[str, Any]
) -> dict[str, Classifier]:
    usual: dict[str, Any] = {}
    for name in set(names) & set(NETWORKS):
        own: dict[str, Any] = {"frames": TASKS[task].frames} if task in TASKS else {}
        if quick:
            own |= _QUICK | (_QUICK_CNN_LSTM if name == "cnn-lstm" else {})
        usual |= {f"{name}.{key}": value for key, value in own.items()}
    models = configured(names, seed, usual | dict(settings))
    with_variants = {}
    for name, model in models.items():
        with_variants[name] = model
        for title, changes in _VARIANTS.get(name, {}).items():
            with_variants[title] = clone(model).set_params(**changes)
    return with_variants


def _plain(name: str) -> str:
    return re.sub(r"\W+", "-", name)[:40].strip("-")
