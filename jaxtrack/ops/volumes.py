"""RAFT's correlation lookup: each cell of a reference frame against the cells around its flow target."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.ops.blocks import in_blocks
from jaxtrack.ops.coordinates import make_pixel_grid
from jaxtrack.ops.correlation import correlate_window
from jaxtrack.ops.products import product
from jaxtrack.ops.sampling import Border, sample_around

MAX_VOLUME_ELEMENTS = 1 << 28
"""A level with more pairs of cells is not stored. Each lookup then computes the products that it needs."""

CorrelationLookup = Callable[[Float[Array, "S H W 2"]], Float[Array, "S H W K"]]


def build_correlation_lookup(
    reference: Float[Array, "H W C"],
    pyramid: Sequence[Float[Array, "S _ _ C"]],
    radius: int,
    border: Border,
    dtype: DTypeLike,
) -> CorrelationLookup:
    """Return a function from a flow to the scaled dot products within `radius` of it, at every level."""
    height, width, channels = reference.shape
    templates = reference.reshape(-1, channels) * channels**-0.5
    frame_count, correlate = len(pyramid[0]), partial(correlate_window, radius=radius, border=border)

    def build_level_lookup(level: Float[Array, "S _ _ C"]) -> Callable[[Array], Array]:
        """Return a function whose argument and result have the axes [reference cells, time, ...]."""
        if len(templates) * math.prod(level.shape[:3]) > MAX_VOLUME_ELEMENTS:
            cost = frame_count * (2 * radius + 2) ** 2 * channels
            return lambda xy: in_blocks(partial(correlate, level), xy, templates[:, None], cost=cost)
        volume = product("nc,shwc->nshw", templates, level, dtype).reshape(-1, *level.shape[1:3], 1)
        map_indices = jnp.arange(len(volume)).reshape(-1, frame_count)
        return lambda xy: sample_around(volume, map_indices, xy, radius, border)[..., 0]

    level_lookups = [build_level_lookup(level) for level in pyramid]

    def look_up(flow: Float[Array, "S H W 2"]) -> Float[Array, "S H W K"]:
        xy = (make_pixel_grid((height, width)) + flow).reshape(frame_count, -1, 2).swapaxes(0, 1)
        windows = jnp.concatenate([lookup(xy / 2**index) for index, lookup in enumerate(level_lookups)], -1)
        return windows.swapaxes(0, 1).reshape(frame_count, height, width, -1)

    return look_up
