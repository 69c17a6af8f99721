"""Each format that is written: from memory, and from EVT 3.0 through `spiking convert`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dv_processing as dv
import faery
import h5py
import numpy as np
import polars

import spiking
from benchmarks import event_files
from benchmarks.inputs import RINGS, dv_store, new_folder, ring
from benchmarks.table import Figure
from benchmarks.timing import SPIKING, Call, commanded, launch, raced


def peers_of(path: Path, events: spiking.Events) -> dict[str, Call]:
    columns, size = {name: getattr(events, name) for name in "txyp"}, events.sensor[:2]
    array = np.rec.fromarrays(columns.values(), faery.EVENTS_DTYPE)
    with_faery = partial(faery.events_stream_from_array(array, size).to_file, path)

    def with_h5py() -> None:
        with h5py.File(path, "w") as file:
            for name in "txyp":
                column = array[name]
                file.create_dataset(name, data=column, fletcher32=True)

    def with_dv(store: object) -> None:
        config = dv.io.MonoCameraWriter.EventOnlyConfig("camera", size)
        dv.io.MonoCameraWriter(str(path), config).writeEvents(store)

    if path.suffix == ".aedat4":
        return {"dv": partial(with_dv, dv_store(events)), "faery": with_faery}
    if path.suffix == ".csv":
        return {"Polars": partial(polars.DataFrame(columns).write_csv, path), "faery": with_faery}
    return {"h5py": with_h5py} if path.suffix == ".h5" else {}


def afresh(path: Path, write: Call) -> None:
    """Replacing a file would have the system flush the new one to disk."""
    path.unlink(missing_ok=True)
    write()


def writing(suffix: str, _: Path | None) -> Iterator[Figure]:
    source, ours, theirs = (new_folder() / f"events{end}" for end in (".raw", suffix, suffix))
    for size in RINGS:
        peers = peers_of(theirs, ring(size))
        yield raced(
            "`write`",
            size,
            partial(afresh, ours, partial(spiking.write, ours, ring(size))),
            {name: partial(afresh, theirs, write) for name, write in peers.items()},
        )
        ours.unlink()
        theirs.unlink(missing_ok=True)
        source.write_bytes(event_files.evt3(ring(size)))
        figure = commanded("`spiking convert`", size, "convert", source, ours)
        if "faery" in peers:
            arguments = "input", "file", source, "output", "file", theirs, "--no-progress"
            seconds = launch(SPIKING.with_name("faery"), *arguments)[0]
            figure = figure._replace(times={**figure.times, "`faery`": seconds})
        yield figure


FEATURES = {suffix: partial(writing, suffix) for suffix in (".h5", ".aedat4", ".aedat", ".csv")}
