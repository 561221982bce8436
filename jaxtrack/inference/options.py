"""The tracking settings that apply to every model, and the support points that they define."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from jaxtrack.config import check_range
from jaxtrack.inference.adapters import create_adapter
from jaxtrack.inference.slots import SupportPoints
from jaxtrack.models import Model
from jaxtrack.ops.coordinates import Size, make_pixel_grid

MAX_GRID_SIDE = 64
LOCAL_GRID_EXTENT = 50
"""The side of a local grid, in the model's pixels."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings that `load`, `Tracker` and `Tracker.with_options` take as keyword arguments."""

    support_grid: int = 0
    """The side of a grid of support points over the first frame."""
    local_grid: int = 0
    """The side of a grid of support points around each query, also on the first frame."""
    one_at_a_time: bool = False
    """Whether each query is tracked with its support points alone, so that no other query affects it."""
    overwrite_query: bool = True
    """Whether a track is set to its query on the query's frame. If false, every prediction is the model's."""
    backward: bool = True
    """Whether `track` fills the frames before a query by tracking backward."""

    def __post_init__(self) -> None:
        check_range("support_grid", self.support_grid, 0, MAX_GRID_SIDE)
        check_range("local_grid", self.local_grid, 0, MAX_GRID_SIDE)

    def create_support_points(self, model: Model, size: Size) -> SupportPoints:
        """Return the support for input of `size`. It is empty if the model's points don't interact."""
        if not create_adapter(model).uses_support_points:
            no_points = np.zeros((0, 2), np.float32)
            return SupportPoints(no_points, no_points, False)
        height, width = size
        center = np.array([width / 2, height / 2], np.float32)
        grid = center + _create_support_grid(self.support_grid, height, width)
        offsets = _create_support_grid(self.local_grid, LOCAL_GRID_EXTENT, LOCAL_GRID_EXTENT)
        return SupportPoints(grid, offsets, self.one_at_a_time)


def _create_support_grid(side: int, height: int, width: int) -> Float32[np.ndarray, "N 2"]:
    """Return CoTracker's grid around (0, 0): its outer points are a 64th of the width from the edges."""
    extent = np.array([width, height], np.float32) - width / 32
    return ((make_pixel_grid((side, side)) - (side - 1) / 2) * extent / max(side - 1, 1)).reshape(-1, 2)
