"""Correlation of a point's templates, which are feature vectors, with a frame's feature maps."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.backend import get_backend
from jaxtrack.ops.blocks import apart
from jaxtrack.ops.coordinates import make_pixel_grid
from jaxtrack.ops.products import product
from jaxtrack.ops.sampling import Border, extract_patches, sample_around, shift_patches


def unit(vectors: Float[Array, "*batch C"]) -> Float[Array, "*batch C"]:
    """Normalize `vectors` to unit length, in float32. A zero vector stays zero, with a finite gradient."""
    vectors = vectors.astype(jnp.float32)
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-6)


def local_correlation(
    features: Float[Array, "H W C"], templates: Float[Array, "N K C"], xy: Float[Array, "N 2"], radius: int
) -> Float[Array, "N P P K+1"]:
    """Compute the dot products of each template with the features up to `radius` cells around `xy`.

    Products are computed at integer cells, in the dtype of `templates`, and interpolated afterward.
    That equals interpolating the features first, and is cheaper.

    Returns:
        A patch of side P = 2 × `radius` + 1 for each point, which is zero outside the map. The last channel
        is self-similarity: its template is the feature at `xy`, so it is the pattern of a perfect match.
    """
    corner = jnp.floor(xy)
    cells, is_in_map = extract_patches(features, corner.astype(jnp.int32) - radius, 2 * radius + 2)
    cells = cells.astype(templates.dtype)
    center = unit(shift_patches(cells[:, radius : radius + 2, radius : radius + 2], xy - corner)[:, 0])
    templates = jnp.concatenate([templates, center.astype(templates.dtype)], axis=1)
    correlations = jnp.einsum("nyxc,nkc->nyxk", cells, templates, preferred_element_type=jnp.float32)
    return apart(lambda: shift_patches(correlations * is_in_map[..., None], xy - corner))


def correlate_window(
    maps: Float[Array, "S H W C"],
    xy: Float[Array, "N S 2"],
    templates: Float[Array, "N #S C"],
    radius: int,
    border: Border = "edge",
) -> Float[Array, "N S K"]:
    """Compute the dot products of each template with its frame's features within `radius` of `xy`."""

    def correlate_cells(cells: Float[Array, "N S P P C"]) -> Float[Array, "N S P P 1"]:
        # The batch axes are flattened: with one of length 1 among them, XLA on a CPU takes 60 times as long.
        rows = templates.reshape(-1, 1, templates.shape[-1])
        return (cells.reshape(len(rows), -1, rows.shape[-1]) * rows).sum(-1).reshape(*cells.shape[:-1], 1)

    return sample_around(maps, jnp.arange(len(maps)), xy, radius, border, correlate_cells)[..., 0]


def correlate_patches(
    maps: Float[Array, "S H W C"],
    xy: Float[Array, "N S 2"],
    templates: Float[Array, "N K C"],
    radius: int,
    dtype: DTypeLike,
) -> Float[Array, "N S K*K"]:
    """Compute the dot product of every feature within `radius` of `xy` with every template of the point."""
    samples = sample_around(maps, jnp.arange(len(maps)), xy, radius)
    return product("nsjc,nkc->nsjk", samples, templates, dtype).reshape(*xy.shape[:2], -1)


def argmax_2d(scores: Float[Array, "N H W"]) -> tuple[Float[Array, "N 2"], Float[Array, " N"]]:
    """Return the (x, y) of each map's maximum, and that maximum. A tie goes to the last cell."""
    rows, width = scores.reshape(len(scores), -1), scores.shape[2]
    max_scores = rows.max(1)
    if get_backend().cpu_workarounds:  # On a CPU, `argmax` is seven times as slow.
        index = jnp.where(rows == max_scores[:, None], jnp.arange(rows.shape[1], dtype=jnp.float32), 0).max(1)
    else:
        index = rows.shape[1] - 1 - rows[:, ::-1].argmax(1)
    y, x = jnp.divmod(index.astype(jnp.int32), width)
    return jnp.stack([x, y], -1).astype(jnp.float32), max_scores


def soft_argmax(logits: Float[Array, "N P P K"]) -> Float[Array, "N K 2"]:
    """Return the expected (x, y) under each channel's softmax, in cells relative to the patch's center."""
    point_count, side, _, channels = logits.shape
    offsets = make_pixel_grid((side, side)).reshape(-1, 2) - (side - 1) / 2
    weights = jax.nn.softmax(logits.reshape(point_count, -1, channels).swapaxes(1, 2))
    return (weights[:, :, None] * offsets.T).sum(-1)
