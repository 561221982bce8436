"""The pixel convention: x points right, y points down, and the first pixel's center is at (0, 0).

Sizes are (height, width). These functions accept both NumPy and JAX arrays.
"""

from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float

Size = tuple[int, int]
Crop = tuple[int, int, int, int]
"""The x and y of the top-left pixel, the width and the height."""
Align = Literal["edges", "corners"]
"""What a resize aligns: the image's outer edges, or the centers of its corner pixels."""


def get_scale_and_offset(old_length: int, new_length: int, align: Align) -> tuple[float, float]:
    """Return the scale and offset with which resizing an axis maps x to (x + offset) × scale − offset."""
    if align == "edges" or min(old_length, new_length) == 1:
        return new_length / old_length, 0.5
    return (new_length - 1) / (old_length - 1), 0.0


def rescale(
    xy: Float[Any, "*points 2"], old_size: Size, new_size: Size, align: Align = "edges"
) -> Float[Any, "*points 2"]:
    """Map positions in an image of `old_size` to the same image resized to `new_size`."""
    transforms = [get_scale_and_offset(old_size[axis], new_size[axis], align) for axis in (1, 0)]
    scale, offset = np.array(transforms, np.float32).T
    return (xy + offset) * scale - offset


def to_cells(xy: Float[Any, "*points 2"], stride: int) -> Float[Any, "*points 2"]:
    """Convert pixels to cells of a map that has one cell per `stride` × `stride` pixels."""
    return (xy + 0.5) / stride - 0.5


def to_pixels(cells: Float[Any, "*points 2"], stride: int) -> Float[Any, "*points 2"]:
    """Convert cells to pixels: the inverse of `to_cells`."""
    return (cells + 0.5) * stride - 0.5


def is_in_bounds(xy: Float[Any, "*points 2"], size: Size, margin: float = 0.0) -> Bool[Any, "*points"]:
    """Return whether positions lie in an image of `size`, or at most `margin` pixels beyond its edges."""
    extent = np.array([size[1], size[0]], np.float32)
    return ((xy >= -0.5 - margin) & (xy <= extent - 0.5 + margin)).all(-1)


def make_pixel_grid(size: Size) -> Float[np.ndarray, "H W 2"]:
    """Return the (x, y) of every pixel of an image of `size`."""
    return np.stack(np.meshgrid(np.arange(size[1]), np.arange(size[0])), -1).astype(np.float32)


def compute_cell_centers(shape: Size, size: Size) -> Float[np.ndarray, "N 2"]:
    """Return the centers of the (rows, columns) equal cells that tile a frame of `size`, row by row."""
    y, x = ((np.arange(count) + 0.5) / count * side - 0.5 for count, side in zip(shape, size, strict=True))
    return np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)
