"""The published losses of the models that refine each window iteratively.

Errors are in pixels. The axes are J windows, M iterations, S frames per window and N points.
"""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from jaxtrack.models.base import Estimates, Iterates
from jaxtrack.training.batch import Clip, Terms

DISCOUNT = 0.8
"""The weight of an iteration, relative to the next."""
CONFIDENCE_RADIUS = 12.0
HUBER_DELTA = 6.0
SPOT_FLOW_WEIGHT = 1000.0
"""The weight of errors that are measured as a fraction of the frame's width and height."""


class IterationErrors(NamedTuple):
    """The errors of each window and iteration, and the masks that say where they count."""

    offset: Float[Array, "J M S N 2"]
    """The estimated position minus the true position."""
    visibility_loss: Float[Array, "J #M S N"]
    """The binary cross-entropy of visibility."""
    confidence_loss: Float[Array, "J M S N"]
    """The binary cross-entropy of being within `CONFIDENCE_RADIUS`, or zero where the point is hidden."""
    visible: Bool[Array, "J 1 S N"]
    has_position_label: Bool[Array, "J 1 S N"]
    has_visibility_label: Bool[Array, "J 1 S N"]
    is_supervised: Bool[Array, "J 1 S N"]
    """True on the frames that the model is expected to predict, as in `Iterates`."""
    is_after_query: Bool[Array, "J 1 S N"]

    @property
    def position_mask(self) -> Bool[Array, "J 1 S N"]:
        return self.has_position_label & self.is_supervised

    @property
    def visibility_mask(self) -> Bool[Array, "J 1 S N"]:
        return self.has_visibility_label & self.is_supervised


def cotracker2_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Compute CoTracker's loss, with the L2 position error."""
    errors = compute_iteration_errors(estimates.trace, clip)
    return _sum_over_windows(errors, jnp.sqrt(jnp.square(errors.offset).sum(-1) + 1e-6))


def altracker_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Compute ALTracker's loss: CoTracker's, with the L1 position error."""
    errors = compute_iteration_errors(estimates.trace, clip)
    return _sum_over_windows(errors, jnp.abs(errors.offset).sum(-1))


def cotracker3_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Compute CoTracker3's loss, with the Huber error on visible points."""
    errors = compute_iteration_errors(estimates.trace, clip)
    return _average_over_windows(errors, optax.huber_loss(errors.offset, delta=HUBER_DELTA))


def alltracker_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Compute the loss of AllTracker's first stage: CoTracker3's, with the absolute error."""
    errors = compute_iteration_errors(estimates.trace, clip)
    return _average_over_windows(errors, jnp.abs(errors.offset))


def spot_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Compute the loss of SPOT's second stage, with errors relative to the frame size."""
    height, width = clip.frames.shape[1:3]
    return _compute_spot_terms(estimates, clip, SPOT_FLOW_WEIGHT / jnp.array([width - 1, height - 1]))


def spot_pairs_loss(estimates: Estimates, clip: Clip) -> Terms:
    """Compute the loss of SPOT's first stage, with errors in pixels."""
    return _compute_spot_terms(estimates, clip, jnp.ones(2))


def _compute_spot_terms(estimates: Estimates, clip: Clip, axis_weights: Float[Array, "2"]) -> Terms:
    """Sum over iterations, and average over the frames after the first."""
    errors, frame_count = compute_iteration_errors(estimates.trace, clip), max(len(clip.frames) - 1, 1)

    def reduce_loss(loss: Float[Array, "J M S N"], has_label: Bool[Array, "J 1 S N"]) -> Float[Array, ""]:
        window_losses = average_over_mask(loss, has_label & errors.is_after_query)
        return discount_iterations(window_losses).sum() / frame_count

    return {
        "position": reduce_loss((jnp.abs(errors.offset) * axis_weights).mean(-1), errors.has_position_label),
        "visibility": reduce_loss(errors.visibility_loss, errors.has_visibility_label),
    }


def _sum_over_windows(errors: IterationErrors, position_error: Float[Array, "J M S N"]) -> Terms:
    """Sum over windows the position error of every iteration, and the visibility loss of the last."""
    return {
        "position": discount_iterations(average_over_mask(position_error, errors.position_mask)).sum(),
        "visibility": average_over_mask(errors.visibility_loss, errors.visibility_mask).sum(),
    }


def _average_over_windows(errors: IterationErrors, visible_error: Float[Array, "J M S N 2"]) -> Terms:
    """Average over windows and iterations. Hidden points use the absolute error, not `visible_error`."""

    def reduce_error(error: Float[Array, "J M S N 2"], mask: Bool[Array, "J 1 S N"]) -> Float[Array, ""]:
        return discount_iterations(average_over_mask(error.mean(-1), errors.position_mask & mask)).mean()

    return {
        "position": 0.05 * reduce_error(visible_error, errors.visible),
        "hidden": 0.01 * reduce_error(jnp.abs(errors.offset), ~errors.visible),
        "visibility": average_over_mask(errors.visibility_loss, errors.has_visibility_label).mean(),
        "confidence": average_over_mask(errors.confidence_loss, errors.has_position_label).mean(),
    }


def compute_iteration_errors(trace: Iterates, clip: Clip) -> IterationErrors:
    """Compare every window and iteration of `trace` with the labels of `clip`."""
    frames_since_query, is_supervised = trace.age[:, None], trace.is_supervised[:, None]
    frame_index = clip.query_frame + frames_since_query
    index = frame_index.clip(0, len(clip.xy) - 1), jnp.arange(len(clip.query_frame))
    true_xy, visible, has_position_label, has_visibility_label = (
        jnp.asarray(array)[index]
        for array in (clip.xy, clip.visible, clip.labelled, clip.has_visibility_label)
    )
    is_in_clip = frame_index < len(clip.xy)  # The last window may be padded.
    offset = trace.xy - true_xy
    is_accurate = jnp.square(offset).sum(-1) <= CONFIDENCE_RADIUS**2
    return IterationErrors(
        offset=offset,
        visibility_loss=optax.sigmoid_binary_cross_entropy(trace.visible_logits, visible),
        confidence_loss=optax.sigmoid_binary_cross_entropy(trace.confidence_logits, is_accurate) * visible,
        visible=visible,
        has_position_label=has_position_label & is_in_clip,
        has_visibility_label=has_visibility_label & is_in_clip,
        is_supervised=is_supervised,
        is_after_query=frames_since_query > 0,
    )


def average_over_mask(values: Float[Array, "J M S N"], mask: Bool[Array, "J 1 S N"]) -> Float[Array, "J M"]:
    """Average `values` over the frames and points where `mask` is true; 0 if nowhere."""
    return jnp.where(mask, values, 0).sum((-2, -1)) / jnp.maximum(mask.sum((-2, -1)), 1)


def discount_iterations(losses: Float[Array, "J M"]) -> Float[Array, "J M"]:
    """Weight the last iteration by 1, and each earlier one by `DISCOUNT` times the next."""
    return losses * DISCOUNT ** jnp.arange(losses.shape[1])[::-1]
