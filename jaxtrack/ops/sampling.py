"""Bilinear sampling of feature maps."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.ops.blocks import apart

Border = Literal["edge", "zero"]
"""The value outside a map: that of the nearest edge cell, or zero."""


def extract_patches(
    image: Float[Array, "H W C"], corner: Int[Array, "*points 2"], side: int
) -> tuple[Float[Array, "*points side side C"], Bool[Array, "*points side side"]]:
    """Return the edge-padded patches whose top-left cell is `corner`, and which cells are in the map."""
    offsets = jnp.arange(side)
    x, y = corner[..., 0, None, None] + offsets, corner[..., 1, None, None] + offsets[:, None]
    return _gather_cells(image[None], 0, x, y), _is_in_map(image, x, y)


def shift_patches(
    patch: Float[Array, "*points P P C"], fraction: Float[Array, "*points 2"]
) -> Float[Array, "*points P-1 P-1 C"]:
    """Sample patches bilinearly, `fraction` of a cell to the right and down. They lose a row and a column."""
    x, y = fraction[..., 0, None, None, None], fraction[..., 1, None, None, None]
    rows = patch[..., :-1, :, :] * (1 - y) + patch[..., 1:, :, :] * y
    return rows[..., :-1, :] * (1 - x) + rows[..., 1:, :] * x


def sample(image: Float[Array, "H W C"], xy: Float[Array, "*points 2"]) -> Float[Array, "*points C"]:
    """Sample `image` bilinearly at `xy`. Outside the image, its edge is repeated."""
    corner = jnp.floor(xy)
    cells, _ = extract_patches(image, corner.astype(jnp.int32), 2)
    return shift_patches(cells, xy - corner)[..., 0, 0, :]


def sample_around(
    maps: Float[Array, "T H W C"],
    frame: Int[Array, "*#points"],
    xy: Float[Array, "*points 2"],
    radius: int,
    border: Border = "edge",
    linear_map: Callable[[Float[Array, "*points P P C"]], Float[Array, "*points P P D"]] | None = None,
) -> Float[Array, "*points K D"]:
    """Sample `maps[frame]` bilinearly at every integer offset from `xy` up to `radius`.

    As in RAFT, the x offset varies slowest. `linear_map` is a linear function of the samples' channels.
    It is applied before the interpolation, which is equivalent, and cheaper if it reduces the channel count.
    """
    corner = jnp.floor(xy)
    offsets = jnp.arange(-radius, radius + 2)
    x, y = jnp.moveaxis(corner.astype(jnp.int32)[..., None, None], -3, 0)
    x, y = x + offsets[:, None], y + offsets
    cells = apart(lambda: _gather_cells(maps, frame[..., None, None], x, y))
    cells = linear_map(cells) if linear_map else cells
    if border == "zero":
        cells *= _is_in_map(maps, x, y)[..., None]
    samples = apart(lambda: shift_patches(cells, (xy - corner)[..., ::-1]))
    return samples.reshape(*xy.shape[:-1], -1, samples.shape[-1])


def _gather_cells(
    maps: Float[Array, "T H W C"], frame: int | Int[Array, "..."], x: Int[Array, "..."], y: Int[Array, "..."]
) -> Float[Array, "... C"]:
    _, height, width, channels = maps.shape
    flat_indices = (frame * height + y.clip(0, height - 1)) * width + x.clip(0, width - 1)
    return jnp.take(maps.reshape(-1, channels), flat_indices, axis=0, mode="clip")


def _is_in_map(
    maps: Float[Array, "... H W C"], x: Int[Array, "..."], y: Int[Array, "..."]
) -> Bool[Array, "..."]:
    return (x >= 0) & (x < maps.shape[-2]) & (y >= 0) & (y < maps.shape[-3])
