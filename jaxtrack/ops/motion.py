"""Robust estimation of the scene's motion between two frames, as a homography.

Homographies act on normalized coordinates: offsets from the frame's center, divided by its half diagonal.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxtrack.backend import get_backend
from jaxtrack.ops.coordinates import Size, to_pixels
from jaxtrack.ops.correlation import argmax_2d, local_correlation

PROBE_GRID_SIDE = 12
"""The maximum number of rows and of columns of probes, the cells that are matched between frames."""
INLIER_TOLERANCES = (0.2, 0.1, 0.05, 0.025, 0.012, 0.008)
"""For each iteration of the fit, the normalized residual at which a match starts to be downweighted."""
INLIER_FRACTION_RANGE = (0.1, 0.25)
"""Over this range of inlier fractions, the estimate is blended from the identity (as at a cut) to the fit."""
MAX_NORMALIZED_COORDINATE = 1.5
"""Positions beyond this move as they would at this limit, because a homography maps some to infinity."""


class ProbeMatches(NamedTuple):
    """The pixel positions of M probes in one frame, and of their matches in another."""

    xy: Float[Array, "*frames M 2"]
    matched_xy: Float[Array, "*frames M 2"]
    quality: Float[Array, "*frames M 3"]
    """The best match's similarity, and the curvature of its peak along x and y."""


def estimate_homography(
    previous_features: Float[Array, "H W C"], features: Float[Array, "H W C"], stride: int
) -> Float[Array, "3 3"]:
    """Estimate the homography between two frames from their unit-length features."""
    height, width, _ = previous_features.shape
    cells = make_probe_cells((height, width), (PROBE_GRID_SIDE, PROBE_GRID_SIDE))
    matches = match_probes(previous_features, features, cells, stride)
    return fit_homography(matches.xy, matches.matched_xy, (stride * height, stride * width))


def make_probe_cells(map_size: Size, grid_size: Size) -> Int[np.ndarray, "M 2"]:
    """Return the (x, y) of at most `grid_size` cells that are spread evenly over a map."""
    rows, columns = (
        np.unique(((np.arange(count) + 0.5) * side / count).astype(int))
        for side, count in zip(map_size, grid_size, strict=True)
    )
    return np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2)


def match_probes(
    features: Float[Array, "H W C"],
    other_features: Float[Array, "H W C"],
    cells: Int[np.ndarray, "M 2"],
    stride: int,
) -> ProbeMatches:
    """Find `cells` of `features` in `other_features`, with subcell precision. Features have unit length."""
    height, width, channels = features.shape
    probes = features[cells[:, 1], cells[:, 0]]
    similarities = probes @ other_features.reshape(-1, channels).T
    best_cells, similarity = argmax_2d(similarities.reshape(-1, height, width))

    def fit_peak(maps: Float[Array, "H W C"], peak_cells: Float[Array, "M 2"]) -> tuple[Array, Array]:
        """Fit a Gaussian to three cells on each axis. A soft argmax would be biased to the middle cell."""
        scores = jnp.log(local_correlation(maps, probes[:, None], peak_cells, 1)[..., 0].clip(0.05))
        low, middle, high = jnp.stack([scores[:, 1], scores[:, :, 1]], -1).swapaxes(0, 1)
        curvature = jnp.maximum(2 * middle - low - high, 1e-3)
        return to_pixels(peak_cells + ((high - low) / (2 * curvature)).clip(-1, 1), stride), curvature

    # A probe's peak in its own frame has the same bias as its match's, so the two cancel.
    xy, _ = fit_peak(features, jnp.asarray(cells, jnp.float32))
    matched_xy, curvature = fit_peak(other_features, best_cells)
    return ProbeMatches(xy, matched_xy, jnp.column_stack([similarity, curvature.clip(max=1)]))


def fit_homography(
    start_xy: Float[Array, "M 2"], end_xy: Float[Array, "M 2"], size: Size
) -> Float[Array, "3 3"]:
    """Fit the homography that most matches agree with, from pixel positions in frames of `size`."""
    center, radius = _get_center_and_radius(size)
    return _fit_normalized((start_xy - center) / radius, (end_xy - center) / radius)


def apply_homography(
    homography: Float[Array, "3 3"], xy: Float[Array, "N 2"], size: Size
) -> Float[Array, "N 2"]:
    """Map the pixel positions `xy` in a frame of `size` through `homography`."""
    center, radius = _get_center_and_radius(size)
    normalized = ((xy - center) / radius).clip(-MAX_NORMALIZED_COORDINATE, MAX_NORMALIZED_COORDINATE)
    mapped = normalized[:, :1] * homography[:, 0] + normalized[:, 1:] * homography[:, 1] + homography[:, 2]
    return xy + radius * (mapped[:, :2] / jnp.maximum(mapped[:, 2:], 0.5) - normalized)


def _get_center_and_radius(size: Size) -> tuple[Float[np.ndarray, "2"], float]:
    return (np.array(size[::-1], np.float32) - 1) / 2, math.hypot(*size) / 2


def _fit_normalized(start: Float[Array, "N 2"], end: Float[Array, "N 2"]) -> Float[Array, "3 3"]:
    """Fit by iteratively reweighted least squares, starting from the translation with the most inliers."""
    shifts, basis = end - start, jnp.pad(start, [(0, 0), (0, 1)], constant_values=1)
    # The unknowns are the first eight entries of the homography, minus the identity's.
    x_terms, y_terms = (jnp.pad(basis, [(0, 0), padding]) for padding in ((0, 3), (3, 0)))
    design_matrix = jnp.concatenate([jnp.stack([x_terms, y_terms], 1), -end[:, :, None] * start[:, None]], -1)
    damping = np.diag(np.array([1, 1, 0.01, 1, 1, 0.01, 10, 10], np.float32) / 100)

    def compute_weights(
        residuals: Float[Array, "*batch 2"], tolerance: float | Array
    ) -> Float[Array, " *batch"]:
        return (1 + jnp.square(residuals / tolerance).sum(-1)) ** -2

    def refit(delta: Float[Array, "8"], tolerance: Array) -> tuple[Float[Array, "8"], Array]:
        weights = compute_weights(design_matrix @ delta - shifts, tolerance)
        weighted = (weights[:, None, None] * design_matrix).reshape(-1, 8).T
        normal = weighted @ design_matrix.reshape(-1, 8) + damping
        return _solve_positive_definite(normal, weighted @ shifts.ravel()), weights.mean()

    translation = shifts[compute_weights(shifts[:, None] - shifts, INLIER_TOLERANCES[2]).sum(1).argmax()]
    initial_delta, unroll = jnp.zeros(8).at[2::3].set(translation), get_backend().unroll_small_loops
    delta, inlier_fractions = jax.lax.scan(refit, initial_delta, jnp.array(INLIER_TOLERANCES), unroll=unroll)
    low, high = INLIER_FRACTION_RANGE
    blend = ((inlier_fractions[3] - low) / (high - low)).clip(0, 1)
    return jnp.eye(3) + blend * jnp.append(delta, 0).reshape(3, 3)


def _solve_positive_definite(
    matrix: Float[Array, "K K"], right_side: Float[Array, " K"]
) -> Float[Array, " K"]:
    """Solve by Gauss-Jordan elimination. On a CPU, `jnp.linalg.solve` adds 0.2 s to the first call."""

    def eliminate(index: int | Array, rows: Float[Array, "K K+1"]) -> Float[Array, "K K+1"]:
        pivot = rows[index] / rows[index, index]
        return jnp.where(jnp.arange(len(rows))[:, None] == index, pivot, rows - rows[:, index, None] * pivot)

    rows = jnp.column_stack([matrix, right_side])
    if not get_backend().unroll_small_loops:
        return jax.lax.fori_loop(0, len(right_side), eliminate, rows)[:, -1]
    for index in range(len(right_side)):
        # Without the barrier, fusion recomputes every earlier step for each of its four readers.
        rows = jax.lax.optimization_barrier(eliminate(index, rows))
    return rows[:, -1]
