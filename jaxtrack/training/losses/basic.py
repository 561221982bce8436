"""jaxtrack's own losses, which penalize the logarithm of the position error."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from jaxtrack.models.base import Estimates
from jaxtrack.models.compact import SEARCH_STRIDE
from jaxtrack.ops.coordinates import to_cells
from jaxtrack.training.batch import Clip, Terms
from jaxtrack.training.losses.published import (
    average_over_mask,
    compute_iteration_errors,
    discount_iterations,
)

CONFIDENCE_RADIUS = 5.0
"""Confidence is trained as the probability that the error is below this many model pixels."""
HIDDEN_WEIGHT = 0.15
"""The weight of a hidden point's position error, relative to that of a visible point."""


def tracking_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Supervise any model's final position, visibility and confidence on the frames after each query."""
    is_accurate = jax.lax.stop_gradient(distance(estimates.xy, clip.xy)) < CONFIDENCE_RADIUS
    visibility = optax.sigmoid_binary_cross_entropy(estimates.visible_logits, clip.visible)
    confidence = optax.sigmoid_binary_cross_entropy(estimates.confidence_logits, is_accurate)
    return {
        "position": position_loss(estimates.xy, clip),
        "visibility": mean_where(visibility, clip.has_visibility_label, clip),
        "confidence": 0.5 * mean_where(confidence, clip.labelled, clip),
    }


def iterated_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Apply the error of `position_loss` after each iteration of an iterative model.

    Large errors have small gradients, so a short run becomes precise sooner than with the published losses.
    """
    errors = compute_iteration_errors(estimates.trace, clip)
    weight = jnp.where(errors.visible, 1.0, HIDDEN_WEIGHT)
    log_error = weight * jnp.log1p(distance(errors.offset, 0 * errors.offset))
    return {
        "position": discount_iterations(average_over_mask(log_error, errors.position_mask)).mean(),
        "visibility": 0.5 * average_over_mask(errors.visibility_loss, errors.visibility_mask).mean(),
    }


def compact_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Add to `tracking_loss` a term for each intermediate stage of the `compact` model."""
    expected_xy, match, refined_xy = jax.tree.map(lambda array: array[:, 0], estimates.trace)
    true_cells = to_cells(clip.xy, SEARCH_STRIDE)
    # Both are cross-entropies over cells. The search has a "no match" class, the target for hidden points.
    log_normalizer = jnp.logaddexp(jax.nn.logsumexp(match.logits, (-2, -1)), match.no_match_logits)
    target_logits = jnp.where(clip.visible, _sample_logits(match.logits, true_cells), match.no_match_logits)
    search_loss = log_normalizer - target_logits
    template_logits = match.query_template_logits
    template_loss = jax.nn.logsumexp(template_logits, (-2, -1)) - _sample_logits(template_logits, true_cells)
    return {
        **tracking_loss(estimates, clip),
        "refinement": 0.4 * jnp.stack([position_loss(xy, clip) for xy in refined_xy[:-1]]).sum(),
        "motion": 0.2 * position_loss(expected_xy, clip),
        "search": 0.3 * mean_where(search_loss, clip.has_visibility_label, clip),
        "first_view": 0.15 * mean_where(template_loss, clip.labelled & clip.visible, clip),
    }


def position_loss(xy: Float[Array, "T N 2"], clip: Clip) -> Float[Array, ""]:
    """Average log(1 + error), which matches metrics whose thresholds are powers of two."""
    weight = jnp.where(clip.visible, 1.0, HIDDEN_WEIGHT)
    return mean_where(weight * jnp.log1p(distance(xy, clip.xy)), clip.labelled, clip)


def distance(a: Float[Array, "*batch 2"], b: Float[Array, "*batch 2"]) -> Float[Array, " *batch"]:
    """Return sqrt(|a - b|² + 0.01), a Euclidean distance whose gradient is also defined at zero."""
    return jnp.sqrt(jnp.square(a - b).sum(-1) + 0.01)


def mean_where(values: Float[Array, "T N"], mask: Bool[Array, "T N"], clip: Clip) -> Float[Array, ""]:
    """Average `values` where `mask` is true and the frame is after `clip.query_frame`; 0 if nowhere."""
    mask &= jnp.arange(len(mask))[:, None] > clip.query_frame
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def _sample_logits(logits: Float[Array, "T N H W"], cells: Float[Array, "T N 2"]) -> Float[Array, "T N"]:
    """Sample bilinearly, as a product with two triangular kernels, so that the gradient needs no scatter."""
    height, width = logits.shape[-2:]
    x_weights, y_weights = (
        jnp.maximum(1 - jnp.abs(jnp.arange(side) - cells[..., axis, None].clip(0, side - 1)), 0)
        for axis, side in enumerate((width, height))
    )
    return (logits * y_weights[..., None] * x_weights[..., None, :]).sum((-2, -1))
