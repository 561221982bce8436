"""Forward warping (splatting) of a map along a flow field."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtrack.ops.coordinates import is_in_bounds, make_pixel_grid

SplatMode = Literal["linear", "softmax", "sum", "average"]


def splat(
    values: Float[Array, "H W C"],
    flow: Float[Array, "H W 2"],
    visibility: Float[Array, "H W"],
    mode: SplatMode,
) -> Float[Array, "H W C"]:
    """Distribute each cell's value over the four cells around its destination. Holes are zero.

    The `mode` "sum" adds a cell's contributions, and "average" takes their mean. "linear" weights
    that mean by `visibility`, and "softmax" by its exponential.
    """
    if mode == "sum":
        return scatter_bilinear(values, flow)
    weight = {"linear": visibility, "softmax": jnp.exp(visibility)}.get(mode, jnp.ones_like(visibility))
    weight_sum = scatter_bilinear(weight[..., None], flow)
    return scatter_bilinear(values * weight[..., None], flow) / jnp.where(weight_sum > 0, weight_sum, 1)


def scatter_bilinear(values: Float[Array, "H W C"], flow: Float[Array, "H W 2"]) -> Float[Array, "H W C"]:
    """Sum the bilinear contributions to each cell. Those that fall outside the map are dropped."""
    height, width, channels = values.shape
    destination = make_pixel_grid((height, width)) + flow
    cells = jnp.floor(destination) + np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.float32)[:, None, None]
    weights = (1 - jnp.abs(destination - cells)).prod(-1)
    x, y = jnp.moveaxis(cells.astype(jnp.int32), -1, 0)
    flat_indices = jnp.where(is_in_bounds(cells, (height, width)), y * width + x, height * width)
    sums = (
        jnp.zeros((height * width, channels)).at[flat_indices].add(weights[..., None] * values, mode="drop")
    )
    return sums.reshape(values.shape)
