"""Time every feature beside its fastest peer, and write the rows into docs/benchmarks/README.md."""

import gc
import subprocess
import sys
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

from benchmarks.table import HEADER, SECTIONS, lines_for, replace_rows
from spiking.errors import SpikingError, unknown


def run(section: str, names: list[str], data: Path | None, write: bool) -> None:
    features = import_module(f"benchmarks.{section.replace('-', '_')}").FEATURES
    for name in set(names) - features.keys():
        raise unknown(f"feature of {section}", name, features)
    gc.freeze()  # otherwise each collection would scan everything that the peers imported
    print(HEADER, end="", flush=True)
    for name in names or features:
        lines = lines_for(name, features[name](data))
        print(*lines or [f"{name} was not run, and keeps its rows."], sep="\n", flush=True)
        if lines and write:
            replace_rows(section, name, lines, features)


def main() -> None:
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        default=SECTIONS,
        metavar="SECTION[:FEATURE,...]",
        help=f"Sections to run, such as models:snn,cnn. Default: {', '.join(SECTIONS)}",
    )
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="A folder of real recordings.")
    parser.add_argument(
        "--print", action="store_true", help="Print the rows; do not edit the page."
    )
    given = parser.parse_args()
    if given.data and not given.data.is_dir():
        raise SpikingError(f"There is no folder {given.data}.")
    for section in {part.partition(":")[0] for part in given.parts} - set(SECTIONS):
        raise unknown("section", section, SECTIONS)
    if len(given.parts) == 1:
        section, _, names = given.parts[0].partition(":")
        run(section, names.split(",") if names else [], given.data, not given.print)
        return
    # A process for each, so that none inherits another's threads, imports or allocator.
    options = ["--print"] * given.print + [f"--data={given.data}"] * bool(given.data)
    command = [sys.executable, "-m", "benchmarks", *options]
    if failed := [part for part in given.parts if subprocess.call([*command, part])]:
        raise SpikingError(f"These did not finish: {' '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except SpikingError as error:
        sys.exit(f"Error: {error}")
