"""Tables IV to VIII, with the paper's value in brackets after ours."""

from collections.abc import Sequence

from spiking.papers.neuroiv import published
from spiking.papers.neuroiv.study import FUSED, Study
from spiking.utils.formatting import MISSING, Table, counted

_TITLES = {"rgb": "RGB", FUSED: "All, fused"}
_BRACKETS = "The paper's figures are in brackets."


def _with_paper(ours: float | None, paper: float | None, digits: int = 1) -> str:
    """Format our fraction and the paper's percentage, both in per cent."""
    own = MISSING if ours is None else f"{100 * ours:.1f}"
    return own if paper is None else f"{own} ({paper:.{digits}f})"


def _title(modality: str) -> str:
    return _TITLES.get(modality, modality.capitalize())


def by_window(studies: Sequence[Study]) -> Table | None:
    study = next((study for study in studies if study.by_window), None)
    if study is None:
        return None
    rows = []
    for encoder, row in published.TABLE_4.items():
        paper = dict(zip(published.WINDOWS_MS, row, strict=True)) if study.name == "gesture" else {}
        ours = {ms: study.by_window.get((encoder, ms)) for ms in published.WINDOWS_MS}
        rows.append([encoder, *(_with_paper(share, paper.get(ms)) for ms, share in ours.items())])
    caption = (
        f"Table IV. Accuracy of cnn-lstm on {study.title} in per cent, by encoder and window. The "
        "paper's figures, in brackets, are from an unspecified subset of its gestures."
    )
    return Table(["Encoder", *(f"{ms} ms" for ms in published.WINDOWS_MS)], rows, caption)


def by_task(studies: Sequence[Study]) -> Table:
    rows = []
    for study in studies:
        paper = published.TABLE_5.get(study.name, {})
        for (name, modality), accuracy in study.accuracy.items():
            if modality == "events":
                found = study.results.models[name]
                interval = "{:.1f}–{:.1f}".format(*(100 * end for end in found.accuracy_interval))
                rows.append(
                    [study.title, name, _with_paper(accuracy, paper.get(name), 2), interval]
                )
        majority = _with_paper(study.results.protocol.majority_rate, None)
        rows.append([study.title, "majority-class baseline", majority, MISSING])
    tested = ", ".join(
        f"{counted(len(study.results.protocol.clips), 'clip')} of {study.title}"
        for study in studies
    )
    caption = f"Table V. Accuracy on events in per cent, on {tested}. {_BRACKETS} "
    caption += "The intervals treat each subject as a cluster, so few subjects widen them."
    return Table(["Task", "Model", "Accuracy", "95% interval"], rows, caption, text_columns=2)


def by_light(studies: Sequence[Study]) -> Table | None:
    rows = []
    for study in studies:
        for (name, modality), low in study.low_light.items():
            paper = published.TABLE_6.get((study.name, name, modality), (None, None))
            scores = map(_with_paper, (study.accuracy[name, modality], low), paper)
            rows.append([study.title, name, _title(modality), *scores])
    caption = (
        "Table VI. Accuracy in per cent of models trained in normal light. Low light is tested on "
        f"{counted(sum(study.low_light_clips for study in studies), 'clip')} of subjects that they "
        f"have not seen. {_BRACKETS}"
    )
    header = ["Task", "Model", "Modality", "Normal light", "Low light"]
    return Table(header, rows, caption, text_columns=3) if rows else None


def by_modality(studies: Sequence[Study]) -> Table | None:
    found = {modality for study in studies for _, modality in study.accuracy}
    if found <= {"events"}:
        return None
    modalities = [name for name in (*published.MODALITIES, "grey", FUSED) if name in found]
    rows = []
    for study in studies:
        paper = published.TABLE_7.get(study.name, {})
        for name in _networks(study):
            keys = [(name, modality) for modality in modalities]
            cells = (_with_paper(study.accuracy.get(key), paper.get(key)) for key in keys)
            rows.append([study.title, name, *cells])
    caption = (
        "Table VII. Accuracy in per cent, by modality. The fusion averages the probabilities of "
        f"the networks in its row. {_BRACKETS}"
    )
    header = ["Task", "Model", *map(_title, modalities)]
    if len({row[0] for row in rows}) > 1:
        return Table(header, rows, caption, text_columns=2)
    return Table(header[1:], [row[1:] for row in rows], f"{caption} The task is {rows[0][0]}.")


def time_per_frame(studies: Sequence[Study], device: str) -> Table | None:
    study = next((study for study in studies if study.name == "gaze"), studies[0])
    names, rows = _networks(study), []
    for modality in dict.fromkeys(modality for _, modality in study.seconds_per_frame):
        cells = []
        for name in names:
            seconds = study.seconds_per_frame.get((name, modality))
            paper = published.TABLE_8.get((name, modality))
            own = MISSING if seconds is None else f"{seconds * 1e3:.3f}"
            cells.append(own if paper is None else f"{own} ({paper:.2f})")
        rows.append([_title(modality), *cells])
    caption = (
        f"Table VIII. Milliseconds per frame, for one clip of {study.title} from resized frames "
        f"to its label, on {device}. The paper's figures, in brackets, are for full-size networks "
        "on hardware that it does not name."
    )
    return Table(["Modality", *names], rows, caption) if rows else None


def _networks(study: Study) -> list[str]:
    finished = {name for name, _ in study.accuracy}
    return [name for name in published.NETWORKS if name in finished]
