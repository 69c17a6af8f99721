"""What tuning tried and chose, as tables."""

from collections.abc import Mapping

from spiking.evaluate.records import ModelResult
from spiking.utils.formatting import MISSING, Table, duration, format_settings, percent


def choice_table(models: Mapping[str, ModelResult]) -> Table | None:
    rows = [
        [
            title,
            format_settings(trial.settings),
            percent(trial.accuracy),
            f"{trial.clips:,}",
            len(trials),
            duration(sum(one.seconds for one in trials)),
        ]
        for title, trials in _searches(models).items()
        for trial in trials
        if trial.chosen
    ]
    header = ["Model", "Chosen", "Validation", "Clips", "Candidates", "Tuning"]
    caption = (
        "Chosen on the data's validation part or on inner folds of the training clips, with the "
        "first seed. Only the choice was tested."
    )
    return Table(header, rows, caption, 2) if rows else None


def trial_table(models: Mapping[str, ModelResult]) -> Table:
    rows = [
        [
            title,
            format_settings(trial.settings) + " (chosen)" * trial.chosen,
            "failed" if trial.error else percent(trial.accuracy),
            MISSING if trial.loss is None else f"{trial.loss:.3f}",
        ]
        for title, trials in _searches(models).items()
        for trial in trials
    ]
    caption = "The highest validation accuracy wins. The lower cross-entropy decides a tie."
    return Table(["Model", "Candidate", "Validation", "Cross-entropy"], rows, caption, 2)


def unequal_tuning(models: Mapping[str, ModelResult]) -> list[str]:
    """A caveat, if some models had more candidates than others."""
    counts = {name: max(len(one.runs[0].trials), 1) for name, one in models.items()}
    if len(set(counts.values())) < 2:
        return []
    listed = ", ".join(f"{count} for {name}" for name, count in counts.items())
    return [f"The models had different numbers of candidates: {listed}. Tune them alike."]


def _searches(models: Mapping[str, ModelResult]) -> dict[str, list]:
    return {
        name + f", fold {run.fold + 1}" * (len(model.fold_accuracies) > 1): run.trials
        for name, model in models.items()
        for run in model.runs
        if run.trials
    }
