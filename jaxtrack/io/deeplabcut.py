"""Parse DeepLabCut's label files, `CollectedData_*.csv`, which have one row per labeled image."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxtrack.config import require
from jaxtrack.errors import InputError

HEADER_ROW_NAMES = ("scorer", "individuals", "bodyparts", "coords")


class Label(NamedTuple):
    """One body part in one frame. `x` and `y` are unparsed, and both are empty if the part is not visible."""

    line_number: int
    frame: int
    name: str
    x: str
    y: str


def parse_labels(path: Path, rows: list[tuple[int, list[str]]]) -> Iterator[Label]:
    """Yield the labels in `rows` of (line number, cells). The frame is the number in the image's name."""
    header = {
        cells[0].lower(): cells
        for _, cells in rows[: len(HEADER_ROW_NAMES)]
        if cells[0].lower() in HEADER_ROW_NAMES
    }
    require({"bodyparts", "coords"} <= header.keys(), f"{path} lacks DeepLabCut's rows bodyparts and coords.")
    coords = [cell.lower() for cell in header["coords"]]
    require(
        "likelihood" not in coords, f"{path} holds predictions, not labels: pass a CollectedData_*.csv file."
    )
    value_columns = [index for index, cell in enumerate(coords) if cell and index > 0]
    x_columns = value_columns[::2]
    is_paired = [coords[index] for index in value_columns] == ["x", "y"] * len(x_columns)
    require(is_paired and bool(x_columns), f"In {path}, the row coords must have x and y for each part.")
    padding = [""] * len(coords)
    name_rows = [header[key] + padding for key in ("individuals", "bodyparts") if key in header]
    video_names = set()
    for line_number, cells in rows[len(header) :]:
        location = f"{path}, line {line_number}"
        *directories, image_name = re.split(r"[/\\]", "/".join(cells[: x_columns[0]]))
        video_names.update(directories[-1:])
        require(
            len(video_names) <= 1,
            f"{location}: the labels must be of one video, got {', '.join(sorted(video_names))}.",
        )
        if not (number := re.search(r"([0-9]+)(\.\w+)?$", image_name)):
            raise InputError(f"{location}: the image name must end in a frame number, got {image_name!r}.")
        cells = ["" if cell.lower() == "nan" else cell for cell in cells] + padding
        for column in x_columns:
            name = "_".join(row[column] for row in name_rows)
            yield Label(line_number, int(number[1]), name, cells[column], cells[column + 1])
