"""The ways to start a comparison: from models to train, from saved ones, or from its file."""

from collections.abc import Mapping
from typing import Any

from spiking.data import Dataset, dataset
from spiking.energy import DEFAULT_HARDWARE
from spiking.evaluate.config import read_config
from spiking.evaluate.experiment import make_experiment
from spiking.evaluate.request import USUAL_TRIALS, Models, Request, named_models
from spiking.evaluate.results import Results
from spiking.evaluate.runner import run_experiment
from spiking.evaluate.trained import TrainedModels, opened_models
from spiking.utils.files import PathLike


def compare(
    data: Dataset | PathLike = "digits",
    models: Models = ("snn", "cnn"),
    *,
    test: Dataset | PathLike | None = None,
    folds: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    tune: Mapping[str, Any] | None = None,
    trials: int = USUAL_TRIALS,
    out: PathLike | None = None,
    costs: bool = True,
    hardware: str = DEFAULT_HARDWARE,
    tensorboard: bool = False,
) -> Results:
    """Train and test several models on the same splits of a data set.

    A model that fails is listed in `Results.failures`; it is an error only if all of them fail.
    Inside `spiking.cluster`, the runs are distributed over Dask workers.

    Parameters
    ----------
    data : Dataset, str or Path
        A data set, or anything that `spiking.dataset` opens.
    models : sequence of str, or mapping of str to Classifier
        Model names, or untrained models under names of your choice. Objects are cloned, and keep
        their own seed.
    test : Dataset, str or Path, optional
        A separate test set.
    folds : int, optional
        The number of cross-validation folds. By default there is one split.
    seed : int
        Seeds the split, and each model that is given by name.
    seeds : int
        Train each model this many times on the same splits, with its seed and the next ones.
    tune : mapping of str to list or str, optional
        For each `NAME` or `MODEL.NAME`, the values to try or a range such as "0.001..0.1". The
        choice is made on validation clips or inner folds.
    trials : int
        The number of candidates that Optuna tries, if `tune` has a range.
    out : str or Path, optional
        A folder for the results and the trained models. A run that is stored there is reused if
        its data, split, settings and code are unchanged.
    costs : bool
        Whether to measure operations, latency, robustness and accuracy against time, and to look
        inside the models.
    hardware : {"45nm", "operations", "loihi"}
        The profile of `estimated_energy_joules`.
    tensorboard : bool
        Whether to log the trainings for TensorBoard, in `out`.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = spiking.compare("recordings/", ["snn", "cnn"], seeds=3, out="results/first")
    >>> spiking.write_report(results)
    """
    named = named_models(models, seed)
    opened, held_out = dataset(data), None if test is None else dataset(test)
    options = folds, seed, seeds, tune or {}, trials, costs, hardware
    experiment = make_experiment(Request(opened, named, held_out, *options))
    return run_experiment(experiment, out, tensorboard=tensorboard)


def evaluate_models(
    models: TrainedModels,
    data: Dataset | PathLike,
    *,
    out: PathLike | None = None,
    costs: bool = True,
    hardware: str = DEFAULT_HARDWARE,
) -> Results:
    """Test trained models with no training, and give the same results as `compare`.

    Clips that any of them was trained on are left out, with their subjects and recordings.

    Parameters
    ----------
    models : path, sequence of paths, or mapping of str to path or Classifier
    data : Dataset, str or Path
        If it has its own split, only the test part is used.
    out, costs, hardware
        As for `compare`.

    Returns
    -------
    Results

    Examples
    --------
    >>> print(spiking.evaluate_models(["snn.safetensors", "cnn.safetensors"], "night/"))
    """
    trained, files = opened_models(models)
    options: dict[str, Any] = {"costs": costs, "hardware": hardware, "model_files": files}
    request = Request(dataset(data), trained, is_trained=True, **options)
    return run_experiment(make_experiment(request), out)


def rerun(
    config: PathLike,
    data: Dataset | PathLike | None = None,
    *,
    out: PathLike | None = None,
    **changes: Any,
) -> Results:
    """Run a comparison again from its experiment.toml. It warns if the clips differ.

    Parameters
    ----------
    config : str or Path
        The file, or the folder that holds it.
    data : Dataset, str or Path, optional
        The data, if it is no longer where the file says.
    out : str or Path, optional
    **changes
        Other arguments of `compare`, such as `seeds`, to use instead of the file's.

    Returns
    -------
    Results
    """
    return run_experiment(make_experiment(read_config(config, data, **changes)), out)
