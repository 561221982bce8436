"""Refilling: adding points wherever a grid's cells have lost theirs."""

import itertools
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Shaped

from jaxtrack.inference.schedule import PASS_QUERY
from jaxtrack.io.queries import MAX_POINTS
from jaxtrack.ops.coordinates import Crop, compute_cell_centers

REFILL_INTERVAL_FRAMES = 16
MAX_RESULT_CELLS = 1 << 30
"""The limit on frames × points of a result, which then takes 14 GB."""
COVERAGE_RADIUS = 0.75
"""A cell is covered if a visible point is within this many cells of its center, on both axes."""


@dataclass(frozen=True)
class RefillGrid:
    """`side` × `side` cells over `crop`. The caller holds all state."""

    side: int
    crop: Crop
    video_length: int
    column_count: int
    """The limit on points tracked at once: the initial points, and a spare column for each cell."""

    @cached_property
    def centers(self) -> Float32[np.ndarray, "C 2"]:
        left, top, width, height = self.crop
        centers = compute_cell_centers((self.side, self.side), (height, width))
        return centers.astype(np.float32) + np.array([left, top], np.float32)

    def find_coverage(
        self, xy: Float32[np.ndarray, "N 2"]
    ) -> tuple[Bool[np.ndarray, " C"], Int[np.ndarray, " K"]]:
        """Return which cells the points at `xy` cover, and the index of the first point in each cell."""
        _, _, width, height = self.crop
        cell_xy = (xy - self.centers[0]) * self.side / np.array([width, height])
        is_covered = np.zeros(self.side**2, bool)
        for shift in itertools.product((0.5 - COVERAGE_RADIUS, COVERAGE_RADIUS - 0.5), repeat=2):
            is_covered[self._find_cells(cell_xy + shift)] = True
        return is_covered, np.unique(self._find_cells(cell_xy), return_index=True)[1]

    def add_queries(
        self,
        queries: Shaped[np.ndarray, " N"],
        is_covered: Bool[np.ndarray, " C"],
        active_rows: Int[np.ndarray, " A"],
        final_count: int,
        frames: range,
    ) -> Shaped[np.ndarray, " M"]:
        """Return `queries` with a new query at the center of each uncovered cell.

        If the columns don't suffice, the active queries that have been hidden or redundant for longest end.

        Args:
            queries: All queries of the pass so far. Their ids are their rows.
            is_covered: From `find_coverage`.
            active_rows: The rows of the queries that have slots.
            final_count: The number of frames whose predictions are final.
            frames: The frames on which the new queries are tracked.
        """
        new_count = int((~is_covered).sum())
        max_count = min(MAX_POINTS, MAX_RESULT_CELLS // self.video_length)
        if len(queries) + new_count > max_count:
            message = (
                f"The result has reached its limit of {max_count:,} points, so no more points are added."
            )
            warnings.warn(message, stacklevel=1)
            return queries
        queries = queries.copy()
        excess_count = max(len(active_rows) + new_count - self.column_count, 0)
        least_useful_first = active_rows[np.argsort(queries["last_useful_frame"][active_rows], kind="stable")]
        queries["stop"][least_useful_first[:excess_count]] = final_count
        used_columns = queries["column"][queries["stop"] > final_count]

        new = np.zeros(new_count, PASS_QUERY)
        new["id"] = len(queries) + np.arange(new_count)
        new["column"] = np.setdiff1d(np.arange(self.column_count), used_columns)[:new_count]
        new["xy"], new["stop"] = self.centers[~is_covered], frames.stop
        new["frame"] = new["add_frame"] = new["start"] = new["last_useful_frame"] = frames.start
        return np.append(queries, new)

    def _find_cells(self, cell_xy: Float[np.ndarray, "N 2"]) -> Int[np.ndarray, " N"]:
        """Return the row-major index of the nearest cell to each position, which is in units of cells."""
        column, row = np.rint(np.nan_to_num(cell_xy)).clip(0, self.side - 1).astype(int).T
        return row * self.side + column
