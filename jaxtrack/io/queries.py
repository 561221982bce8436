"""Create and validate queries, the points to track, from a file, a table, an array or a grid."""

import reprlib
import unicodedata
import warnings
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float32, Int32

from jaxtrack.errors import InputError
from jaxtrack.files import translate_os_errors
from jaxtrack.io.query_columns import read_records
from jaxtrack.io.query_table import Row, parse_records, read_table
from jaxtrack.ops.coordinates import Crop, Size, compute_cell_centers, is_in_bounds

MAX_POINTS = 250_000


@dataclass(frozen=True, eq=False)
class Queries:
    """Named rows of (t, x, y): a frame index and a position in pixels.

    Rows with the same name are the keyframes of one point.
    """

    txy: Float32[np.ndarray, "N 3"]
    names: tuple[str, ...]
    unnamed_rows: Container[int] = ()
    """The rows whose name is only their index. Any other row named "0" refers to an earlier point 0."""

    def __post_init__(self) -> None:
        if len(self.names) != len(self.txy):
            raise InputError(
                f"names must have one entry per query: got {len(self.names)} for {len(self.txy)} queries."
            )

    def __len__(self) -> int:
        return len(self.txy)

    @staticmethod
    def from_array(txy: np.ndarray, names: tuple[str, ...] = ()) -> "Queries":
        """Create queries from `txy`. Rows beyond the end of `names` are named by their index."""
        unnamed_rows = range(len(names), len(txy))
        return Queries(txy.astype(np.float32), (*names, *map(str, unnamed_rows)), unnamed_rows)

    @property
    def points(self) -> tuple[tuple[str, ...], Int32[np.ndarray, " N"]]:
        """The unique names in order of first appearance, and each row's index into them."""
        point_indices = {name: index for index, name in enumerate(dict.fromkeys(self.names))}
        return tuple(point_indices), np.array([point_indices[name] for name in self.names], np.int32)


def read_queries(path: str | Path) -> Queries:
    """Read a UTF-8 CSV file with the columns t, x, y and optionally name, or a DeepLabCut label file.

    Raises:
        InputError: The file can't be read or parsed. The message names the line.
    """
    return _build_queries(read_table(Path(path)), str(path))


def _build_queries(rows: list[Row], source: str) -> Queries:
    names = {row.name for row in rows}
    for index, row in enumerate(rows):
        if not row.name and str(index) in names:
            raise InputError(f"{row.location}: give this point a name, since another is {str(index)!r}.")
    spellings: dict[str, str] = {}
    for name in sorted(names):
        if (other := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
            warnings.warn(
                f"In {source}, {other!r} and {name!r} are two points. "
                "The keyframes of one point must have identical names.",
                stacklevel=3,
            )
    txy = as_queries([row.coordinates for row in rows]).txy
    unnamed_rows = {index for index, row in enumerate(rows) if not row.name}
    return Queries(txy, tuple(row.name or str(index) for index, row in enumerate(rows)), unnamed_rows)


def as_queries(value: Any) -> Queries:
    """Copy `value` into new `Queries`: from `Queries`, a table with named columns, or an [N, 3] array."""
    if isinstance(value, Queries):
        return Queries(as_queries(value.txy).txy, value.names, value.unnamed_rows)
    if (records := read_records(value, "txy")) is not None:
        return _build_queries(parse_records(records, "txy"), "the queries")
    try:
        with np.errstate(over="ignore"):
            txy = np.asarray(value).astype(np.float32, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Queries must be rows of three numbers, (t, x, y), got {reprlib.repr(value)}."
        ) from error
    if txy.shape == (0,):
        txy = txy.reshape(0, 3)
    if txy.ndim != 2 or txy.shape[1] != 3:
        raise InputError(
            f"Queries must have the shape [N, 3], with rows of (t, x, y), got {list(txy.shape)}."
        )
    _check_point_count(len(txy))
    return Queries.from_array(txy)


def as_positions(value: Any) -> np.ndarray:
    """Return rows of (x, y) from a table with named columns, or any other `value` as an array."""
    records = read_records(value, "xy")
    return np.asarray(value if records is None else [row.coordinates for row in parse_records(records, "xy")])


def check_queries(queries: Queries, frames: range, size: Size, crop: Crop | None = None) -> None:
    """Raise `InputError`, naming the row, for a query that is duplicated or outside the tracked region.

    Args:
        queries: The queries to check.
        frames: The frame indices that will be tracked.
        size: The video's (height, width).
        crop: The tracked region as (left, top, width, height), or None for the whole frame.
    """
    _check_point_count(len(queries))
    t, x, y = queries.txy.T
    xy = queries.txy[:, 1:]
    height, width = size
    left, top, crop_width, crop_height = crop or (0, 0, width, height)
    is_in_frame, is_in_frame_if_swapped = is_in_bounds(xy, size), is_in_bounds(xy, (width, height))
    _, point_indices = queries.points
    _, unique_rows = np.unique(np.column_stack([point_indices, t]), return_index=True, axis=0)
    for is_valid, problem in [
        (np.isfinite(queries.txy).all(axis=1), "has a value that is not a finite number"),
        (t == np.floor(t), "is between frames: t is a frame index, not a time"),
        (
            (t >= frames.start) & (t < frames.stop),
            f"is outside the video's tracked frames {frames.start} to {frames.stop - 1}",
        ),
        (is_in_frame, f"is outside the frame, which is {width} wide and {height} high"),
        (
            is_in_bounds(xy - (left, top), (crop_height, crop_width)),
            f"is outside the crop {left},{top},{crop_width},{crop_height}: "
            "x and y are pixels of the uncropped frame",
        ),
        (np.isin(np.arange(len(t)), unique_rows), "has the same name and frame as an earlier row"),
    ]:
        if not is_valid.all():
            row = int(is_valid.argmin())
            name = "" if queries.names[row] == str(row) else f"{queries.names[row]!r}, "
            values = f"t={t[row]:.7g}, x={x[row]:.7g}, y={y[row]:.7g}"
            may_be_swapped = is_valid is is_in_frame and is_in_frame_if_swapped[row]
            hint = "; x and y may be swapped" if may_be_swapped else ""
            raise InputError(f"The query in row {row + 1} ({name}{values}) {problem}{hint}.")


def grid_queries(n: int, height: int, width: int, mask: Bool[np.ndarray, "H W"] | None = None) -> Queries:
    """Return queries on frame 0 at the centers of `n` × `n` equal cells, in row-major order.

    Args:
        n: The number of points per side.
        height: The video's height in pixels.
        width: The video's width in pixels.
        mask: If given, only the points on its True pixels are kept.

    Raises:
        InputError: `n` is out of range, `mask` has another size, or no point is on `mask`.
    """
    if n < 1:
        raise InputError(f"A grid must have at least 1 point per side, got {n}.")
    _check_point_count(n * n)
    centers = compute_cell_centers((n, n), (height, width))
    txy = np.insert(centers, 0, 0, axis=1)
    if mask is not None:
        _check_mask_size("The mask", mask.shape, height, width)
        columns, rows = (centers + 0.5).astype(int).T
        txy = txy[mask[rows, columns]]
        if not len(txy):
            advice = "use a finer grid" if mask.any() else "it is blank"
            raise InputError(f"No point of the {n} × {n} grid is on the mask: {advice}.")
    return as_queries(txy)


def read_mask(path: str | Path, height: int, width: int) -> Bool[np.ndarray, "H W"]:
    """Read a PNG as a mask: its opaque pixels if some are transparent, otherwise its non-black pixels."""
    with translate_os_errors(Path(path)):
        data = Path(path).read_bytes()
    # JPEG is rejected because compression noise makes its background non-black.
    is_png = data.startswith(b"\x89PNG")
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if is_png else None
    if image is None:
        raise InputError(f"The mask {path} is not a PNG image, or is damaged.")
    _check_mask_size(f"The mask {path}", image.shape[:2], height, width)
    channels = np.atleast_3d(image)
    if channels.shape[2] == 4:
        is_opaque = channels[..., 3] > channels[..., 3].max() // 2
        if not is_opaque.all():
            return is_opaque
    return np.asarray(channels[..., :3].any(axis=2))


def _check_point_count(point_count: int) -> None:
    if point_count > MAX_POINTS:
        raise InputError(f"{point_count:,} points are too many: the limit is {MAX_POINTS:,}.")


def _check_mask_size(subject: str, size: tuple[int, ...], height: int, width: int) -> None:
    if size != (height, width):
        raise InputError(
            f"{subject} is {size[1]} wide and {size[0]} high, "
            f"but the video is {width} wide and {height} high."
        )
