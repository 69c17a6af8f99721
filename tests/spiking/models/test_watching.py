import csv

import numpy as np
import pytest
from rich.console import Console
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import spiking
from spiking import CSVLog, SpikingError, TensorBoardLog
from spiking.utils import epochs
from tests.moving_bars import bars

SMALL = {"channels": (4,), "memory": 0, "steps": 4, "side": 20}
CLIPS, LABELS = bars(10)


@pytest.mark.parametrize(("name", "settings"), [("cnn", SMALL), ("spa", {})])
def test_a_callback_stops_the_training_and_the_logs_hold_its_history(
    name, settings, tmp_path, capsys
):
    stop = [lambda row: row["epoch"] == 3]
    logs = [CSVLog(tmp_path / "log.csv"), TensorBoardLog(tmp_path / "board")]
    model = spiking.model(name, epochs=9, **settings).fit(CLIPS, LABELS, callbacks=stop + logs)
    losses = [row["loss"] for row in model.history_]
    assert len(losses) == 3
    with (tmp_path / "log.csv").open() as file:
        assert [float(row["loss"]) for row in csv.DictReader(file)] == losses
    board = EventAccumulator(str(tmp_path / "board")).Reload()
    assert [one.value for one in board.Scalars("loss")] == pytest.approx(losses)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 3 and lines[2].startswith("Epoch 3 of 9")
    assert f"loss {losses[2]:.3f}, accuracy" in lines[2]


def test_a_terminal_gets_the_values_on_a_bar(monkeypatch):
    terminal = Console(force_terminal=True, width=120)
    monkeypatch.setattr(epochs, "console", terminal)
    with terminal.capture() as printed:
        epochs.followed([{"epoch": 1, "loss": 0.25, "accuracy": 0.5}], 2, [])
    assert "loss 0.250, accuracy 50.0%" in printed.get() and "Epoch" not in printed.get()


def test_a_log_never_replaces_another_file(tmp_path):
    (tmp_path / "manifest.csv").write_text("path,label\n")
    with pytest.raises(SpikingError, match="is no training log"):
        CSVLog(tmp_path / "manifest.csv")


@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_early_stopping_keeps_the_best_epoch_also_after_a_resume(name, tmp_path):
    def interrupt(row):
        if row["epoch"] == 3:
            raise KeyboardInterrupt

    fresh, labels = bars(6, seed=1)
    misleading = fresh, labels[::-1]  # the more it learns, the worse it does on these
    model = spiking.model(name, epochs=40, patience=4, checkpoint=str(tmp_path), **SMALL)
    model.is_trained = False
    with pytest.raises(KeyboardInterrupt):
        model.fit(CLIPS, LABELS, validation=misleading, callbacks=interrupt)
    history = model.fit(CLIPS, LABELS, validation=misleading).history_
    best = model.plan_["best_epoch"].value
    assert len(history) == best + 4 < 40
    probabilities = model.predict_proba(fresh)[range(6), model.classes_.searchsorted(labels[::-1])]
    loss = -np.log(probabilities).mean()
    assert loss == pytest.approx(history[best - 1]["validation_loss"], rel=1e-3)
    assert loss != pytest.approx(history[-1]["validation_loss"], rel=1e-3)


def test_without_validation_clips_whole_groups_are_held_out(monkeypatch):
    model, seen = spiking.model("cnn", epochs=1, patience=2, **SMALL), []
    monkeypatch.setattr(model, "learn", lambda *given: seen.extend(given) or [])
    model.is_trained = False
    model.fit(CLIPS, LABELS, groups=np.arange(10) // 2)
    training, validation = seen
    assert (len(set(training.groups)), len(training.clips), len(validation.clips)) == (4, 8, 2)
