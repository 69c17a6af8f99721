"""Reading model files of format version 1."""

from typing import Any

import numpy as np

from spiking.transforms.preprocessing import FILTER_DEFAULTS

Document = dict[str, Any]
Arrays = dict[str, np.ndarray]

_BAGS = "baselines.bag_of_events:BagOfEvents"
_VIDEO = "baselines.video.classifier:VideoClassifier"
# The present class of each one that became a preset, and the parameters that its name implied.
_PRESETS: dict[str, tuple[str, Document]] = {
    "spiking.models.snn:DeepSNN": ("spiking.models.snn:SNN", {}),
    "baselines.cnn:DeepCNN": ("baselines.cnn:CNN", {}),
    "baselines.bag_of_events:BagOfEventsSVM": (_BAGS, {"classifier": "svm"}),
    "baselines.bag_of_events:BagOfEventsForest": (_BAGS, {"classifier": "forest"}),
    "baselines.c3d:C3D": (_VIDEO, {"architecture": "c3d"}),
    "baselines.lrcn:LRCN": (_VIDEO, {"architecture": "lrcn"}),
    "baselines.mict:MiCT": (_VIDEO, {"architecture": "mict"}),
    "baselines.cnn_lstm:CNNLSTM": (_VIDEO, {"architecture": "cnn-lstm"}),
}
_ONCE_INHERITED = {"steps": 8, "step_us": None, "side": 48}
_ONCE_INHERITED |= {"logit_scale": 10, "tet": 0, "rate_penalty": 0}


def from_version_1(document: Document, arrays: Arrays) -> tuple[Document, Arrays]:
    """The same model in the present format.

    The earliest files lack `muon_rate` and `surrogate_width`. They were trained with what are now
    the classes' defaults, which differ from the values of the `-deep` presets.
    """
    name, implied = _PRESETS.get(document["model_class"], (document["model_class"], {}))
    parameters, metadata = document["parameters"] | implied, document["facts"]
    filters = {key: parameters.get(key, default) for key, default in FILTER_DEFAULTS.items()}
    if np.ndim(filters["hot_pixels"]) == 0:
        filters["hot_pixels"] = arrays.pop("input:hot_pixels", np.zeros(0)).tolist()
    preprocessing = {"input_sensor": document["sensor"], "filters": filters}
    preprocessing["remove_refresh"] = filters.pop("remove_refresh")
    clip_stats = arrays.pop("input:habits", np.zeros(0)).tolist()

    if name == "baselines.fusion:LateFusion":
        metadata = {"members": _members(document, preprocessing)}
    elif name == _VIDEO:
        frames = {key: parameters[key] for key in ("modality", "encoder", "window_us", "stride_us")}
        metadata = {"encoder": metadata | frames}
    elif name == "spiking.interop.imported:ImportedNetwork":
        counts = metadata["input"] | {"steps": metadata["steps"], "idle_votes": True}
        peaks = counts.pop("peak_drives", {})
        metadata = {"encoder": counts, "peak_drives": peaks, "layers": metadata["layers"]}
    elif {"step_us", "downsample", "ceiling"} <= metadata.keys() and "steps" in parameters:
        metadata, arrays = _count_model(name, parameters, metadata, arrays)
    migrated = {"model_class": name, "parameters": parameters, "metadata": metadata}
    kept: Document = {key: document[key] for key in ("classes", "history")}
    kept |= {"plan": {}, "failure": None}
    return migrated | kept | {"preprocessing": preprocessing, "clip_stats": clip_stats}, arrays


def _count_model(
    name: str, parameters: Document, metadata: Document, arrays: Arrays
) -> tuple[Document, Arrays]:
    encoder = metadata | {"steps": parameters["steps"], "idle_votes": True}
    encoder["lif"] = parameters.get("lif_encoder") == "per-event"
    if name == "spiking.models.snn:VGGSNN":
        encoder["pad_to"] = 2 ** (len(parameters["channels"]) // 2)
    if not name.startswith(("spiking.", "baselines.")):  # a plug-in no longer inherits these
        for key, default in _ONCE_INHERITED.items():
            if parameters.get(key, ()) == default:
                del parameters[key]
    if "peak_drives" in metadata:  # spiking layers were inside a wrapper
        arrays = {key.removeprefix("layers."): array for key, array in arrays.items()}
    return {"peak_drives": encoder.pop("peak_drives", {}), "encoder": encoder}, arrays


def _members(fusion: Document, preprocessing: Document) -> list[Document]:
    classes = {implied.get("architecture"): old for old, (_, implied) in _PRESETS.items()}
    sensor = fusion["sensor"]
    filters = preprocessing["filters"]
    if any(not np.array_equal(filters[key], FILTER_DEFAULTS[key]) for key in filters):
        sides = filters["crop"][2:] if filters["crop"] else sensor[:2]
        sensor = [*(-(-side // filters["binning"]) for side in sides), True]
    return [
        from_version_1(
            fusion
            | {"model_class": classes[name], "parameters": parameters, "facts": metadata}
            | {"sensor": sensor, "history": []},
            {"input:hot_pixels": np.array(hot_pixels, int)},
        )[0]
        for name, parameters, metadata, hot_pixels in fusion["facts"]["members"]
    ]
