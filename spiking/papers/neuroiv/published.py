"""The paper's tasks and results. Accuracies are in per cent."""

from typing import NamedTuple

CITATION = (
    "G. Chen et al., NeuroIV: Neuromorphic Vision Meets Intelligent Vehicle Towards Safe Driving "
    "With a New Database and Baseline Evaluations. IEEE Transactions on Intelligent "
    "Transportation Systems, 2022. doi:10.1109/TITS.2020.3022921"
)


class Task(NamedTuple):
    """Table I's classes, the frames taken from a clip, and the class that the figures show."""

    classes: tuple[str, ...]
    frames: int
    example: str


TASKS = {
    "drowsiness": Task(("Normal driving", "Drowsiness driving"), 200, "Drowsiness driving"),
    "gaze": Task(
        ("To the left", "To left stack", "Switch downward", "To center stack", "To the right"),
        40,
        "To the left",
    ),
    "gesture": Task(
        (
            *("Wiper", "MoveUp", "MoveDown", "MoveLeft", "MoveRight", "PushUp", "PushDown"),
            *("PushLeft", "PushRight", "OK", "No", "X", "V", "Pinch", "Expand", "OneTap"),
        ),
        40,
        "V",
    ),
}
NETWORKS = ("cnn-lstm", "lrcn", "c3d", "mict")
MODALITIES = ("events", "rgb", "depth", "infrared")
WINDOWS_MS = (10, 30, 50, 70)


def _by_network_and_modality(*rows: tuple[float, ...]) -> dict[tuple[str, str], float]:
    return {
        (network, modality): value
        for network, row in zip(NETWORKS, rows, strict=True)
        for modality, value in zip(MODALITIES, row, strict=True)
    }


# CNN-LSTM at each of WINDOWS_MS, on an unspecified subset of the gestures.
TABLE_4 = {
    "frq": (87.3, 89.6, 90.1, 85.2),
    "sae": (81.4, 84.2, 85.6, 83.4),
    "lif": (76.1, 81.9, 83.7, 82.6),
}
TABLE_5 = {
    "drowsiness": dict(zip(NETWORKS, (63.54, 55.61, 73.47, 60.60), strict=True)),
    "gaze": dict(zip(NETWORKS, (77.09, 91.65, 96.98, 75.20), strict=True)),
    "gesture": dict(zip(NETWORKS, (63.61, 73.74, 89.02, 63.30), strict=True)),
}
# In normal and in low light.
TABLE_6 = {("gesture", "c3d", "events"): (89.0, 61.0), ("gesture", "c3d", "rgb"): (94.5, 20.4)}
TABLE_7 = {
    "drowsiness": _by_network_and_modality(
        (63.5, 52.7, 55.6, 53.2),
        (55.6, 54.2, 55.4, 55.7),
        (73.5, 81.6, 62.1, 68.6),
        (60.6, 56.2, 57.7, 61.5),
    ),
    "gaze": _by_network_and_modality(
        (77.1, 79.0, 72.0, 78.5),
        (91.7, 69.5, 92.7, 91.2),
        (97.0, 97.0, 90.1, 98.4),
        (75.2, 90.9, 90.5, 92.7),
    ),
    "gesture": _by_network_and_modality(
        (63.6, 90.9, 92.2, 91.1),
        (73.7, 88.8, 93.3, 76.7),
        (89.0, 94.5, 96.1, 95.2),
        (63.3, 84.4, 82.4, 85.6),
    ),
}
# Milliseconds per frame on the gaze task, on hardware that the paper does not name.
TABLE_8 = _by_network_and_modality(
    (1.76, 1.49, 2.01, 2.01),
    (1.58, 1.55, 1.54, 0.98),
    (9.31, 8.23, 4.48, 8.33),
    (0.44, 0.45, 0.48, 0.50),
)
