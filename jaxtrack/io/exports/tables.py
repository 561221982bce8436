"""CSV exports, all in jaxtrack's pixel coordinates."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxtrack.io.disk import iterate_rows
from jaxtrack.io.exports.common import Lines, iterate_visible_positions
from jaxtrack.io.query_table import FORMULA_PREFIX
from jaxtrack.io.tracks import Tracks


def format_tidy(tracks: Tracks, first_frame: int) -> Lines:
    """Yield a row for each point in each frame in which it was tracked."""
    yield "t,time,name,x,y,visible,confidence\n"
    names = list(map(_format_cell, tracks.names))
    for frame, (time, points) in enumerate(
        zip(tracks.times.tolist(), _iterate_frames(tracks), strict=True), first_frame
    ):
        row_prefix = f"{frame},{time:.6f},"
        yield "".join(
            f"{row_prefix}{name},{x:.4f},{y:.4f},{visible:d},{confidence:.4f}\n"
            for name, ((x, y), visible, confidence) in zip(names, points, strict=True)
            if not math.isnan(x)
        )


def format_deeplabcut(tracks: Tracks, first_frame: int) -> Lines:
    """Yield a row for every frame, since readers index by row. An occluded point has no position."""
    yield ",".join(["scorer", *["jaxtrack"] * 3 * len(tracks.names)]) + "\n"
    yield ",".join(["bodyparts", *(_format_cell(name) for name in tracks.names for _ in range(3))]) + "\n"
    yield ",".join(["coords", *["x", "y", "likelihood"] * len(tracks.names)]) + "\n"
    for frame, points in enumerate(_iterate_frames(tracks)):
        cells = (
            f",{x:.4f},{y:.4f},{confidence:.4f}" if visible else ",,,0.0"
            for (x, y), visible, confidence in points
        )
        yield f"{frame}{''.join(cells)}\n"


def format_napari_tracks(tracks: Tracks, first_frame: int) -> Lines:
    """Yield rows whose first four columns are the data of a napari Tracks layer."""
    yield "track_id,t,y,x,name\n"
    for point, (name, rows) in enumerate(
        zip(map(_format_cell, tracks.names), iterate_visible_positions(tracks), strict=True)
    ):
        yield from (f"{point},{t + first_frame:.0f},{y:.4f},{x:.4f},{name}\n" for t, x, y in rows.tolist())


def format_napari_points(tracks: Tracks, first_frame: int) -> Lines:
    """Yield a Points layer in the format that napari saves and opens."""
    yield "index,axis-0,axis-1,axis-2,track_id,name\n"
    index = itertools.count()
    for point, (name, rows) in enumerate(
        zip(map(_format_cell, tracks.names), iterate_visible_positions(tracks), strict=True)
    ):
        yield from (
            f"{next(index)},{t + first_frame:.0f},{y:.4f},{x:.4f},{point},{name}\n"
            for t, x, y in rows.tolist()
        )


def _iterate_frames(tracks: Tracks) -> Iterator[Iterator[tuple[Any, ...]]]:
    """Yield, for each frame, each point's ((x, y), visible, confidence) as Python values."""
    arrays = map(iterate_rows, (tracks.xy, tracks.visible, tracks.confidence))
    return (zip(*map(np.ndarray.tolist, row), strict=True) for row in zip(*arrays, strict=True))


def _format_cell(text: str) -> str:
    """Escape a formula with an apostrophe, so that a spreadsheet doesn't evaluate it, and quote the cell.

    Unlike `csv.writer`, this also quotes semicolons and tabs, at which spreadsheets may split a row.
    """
    text = "'" + text if FORMULA_PREFIX.match(text) else text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text
