"""Running those of the paper's experiments that a data set allows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sklearn.base import clone

from spiking.data import Dataset, dataset
from spiking.errors import SpikingError
from spiking.evaluate.request import named_models
from spiking.evaluate.settings import configure
from spiking.models import Classifier
from spiking.papers.neuroiv.findings import Findings
from spiking.papers.neuroiv.published import NETWORKS, TASKS
from spiking.papers.neuroiv.study import StudyRunner
from spiking.papers.neuroiv.tasks import quick_subset, split_tasks
from spiking.papers.output import paper_folder, publish
from spiking.papers.settings import without_planning
from spiking.utils.files import PathLike, file_name
from spiking.utils.formatting import counted, say
from spiking.utils.progress import console

MODELS = (*NETWORKS, "snn", "sfnn", "spa", "cnn")
_RESULTS = "neuroiv.json"
_VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "snn": {f"snn, {mode} LIF": {"lif_encoder": mode} for mode in ("stepped", "per-event")},
    "cnn": {"cnn, summed frame": {"steps": 1, "step_us": None, "memory": 0}},
}
_QUICK = {"width": 0.125, "frames": 8, "epochs": 40}
# Inception's cost depends only on the frame size, and the LSTM on its features converges quickly.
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
    """Run the paper's experiments, print Tables IV to VIII, and write them with the figures.

    Parameters
    ----------
    data : Dataset, str or Path
        Its `task` and `light` tags and its paired frames decide which tables can be made.
    out : str or Path
        The output folder. Finished runs that are stored there are reused.
    models : sequence of str
        The names of the models to train.
    quick : bool
        Use narrow networks and at most ten subjects.
    seed : int
        Seeds the split and the models.
    settings : mapping, optional
        Model parameters, such as `{"c3d.epochs": 5}`.

    Returns
    -------
    Path
        The HTML report.
    """
    settings = settings or {}
    if any(key.rpartition(".")[2] == "modality" for key in settings):
        raise SpikingError("Table VII has a column for every modality. Leave modality out.")
    data = dataset(data)
    tasks = split_tasks(data)
    swept = "gesture" if "gesture" in tasks else next(iter(tasks))
    runners = [
        StudyRunner(
            name,
            quick_subset(part, seed) if quick else part,
            _models_for(name, models, quick, seed, settings),
            name == swept,
            seed,
        )
        for name, part in tasks.items()
    ]
    with paper_folder(out, _RESULTS) as folder:
        studies = []
        for number, runner in enumerate(runners, 1):
            sizes = f"{counted(len(runner.runs), 'run')} on {counted(len(runner.data), 'clip')}"
            say(console, f"{runner.name}: {sizes}.")
            # A task name comes from the user, and may not be a valid folder name.
            name = runner.name if runner.name in TASKS else f"{number}-{file_name(runner.name)}"
            studies.append(runner.run(folder / name))
        found = Findings(studies, quick)
        return publish(folder / _RESULTS, found.document(), found.tables(), found.page())


def _models_for(
    task: str, names: Sequence[str], quick: bool, seed: int, settings: Mapping[str, Any]
) -> dict[str, Classifier]:
    models = named_models(names, seed)
    for name in models.keys() & NETWORKS:
        without_planning(models[name].set_params(width=1.0))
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
