"""Writing each camera format: from memory, and from EVT 3.0 with `spiking convert`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dv_processing as dv
import faery
import numpy as np

import spiking
from benchmarks import event_files
from benchmarks.inputs import RINGS, dv_store, new_folder, ring
from benchmarks.table import Figure
from benchmarks.timing import SPIKING, Call, commanded, launch, raced


def peers_of(path: Path, events: spiking.Events) -> dict[str, Call]:
    columns, size = {name: getattr(events, name) for name in "txyp"}, events.sensor[:2]
    array = np.rec.fromarrays(columns.values(), faery.EVENTS_DTYPE)
    with_faery = partial(faery.events_stream_from_array(array, size).to_file, path)

    def with_dv(store: object) -> None:
        config = dv.io.MonoCameraWriter.EventOnlyConfig("camera", size)
        dv.io.MonoCameraWriter(str(path), config).writeEvents(store)

    if path.suffix == ".aedat4":
        return {"dv": partial(with_dv, dv_store(events)), "faery": with_faery}
    return {}


def write_new_file(path: Path, write: Call) -> None:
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
            partial(write_new_file, ours, partial(spiking.write, ours, ring(size))),
            {name: partial(write_new_file, theirs, write) for name, write in peers.items()},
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


FEATURES = {suffix: partial(writing, suffix) for suffix in (".aedat4", ".aedat")}
