"""Global search for a point over all cells of a frame."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.layers.memory import QUERY, TEMPLATE_COUNT
from jaxtrack.ops.coordinates import make_pixel_grid, to_pixels
from jaxtrack.ops.correlation import argmax_2d

LOCAL_SEARCH_RADIUS = 16
"""The search radius in pixels, when the global search is disabled."""


class Match(NamedTuple):
    """The result of the search for each point."""

    xy: Float[Array, "N 2"]
    """The center of the best cell, in pixels."""
    log_odds: Float[Array, " N"]
    """The log odds of that cell against there being no match."""
    logits: Float[Array, "N H W"]
    no_match_logits: Float[Array, " N"]
    query_template_logits: Float[Array, "N H W"]
    """From the query's template alone, with no prior. Training uses these to keep features distinctive."""


class GlobalSearch(nn.Module):
    """Scores every cell by its similarity to a point's templates, and a prior around the expected position.

    The point's recurrent state sets the weight of each template, and the prior's width and strength. A
    recently visible point is thereby searched for nearby, and a lost one in the whole frame.
    """

    stride: int
    dtype: DTypeLike = jnp.float32
    is_global: bool = True
    """If false, cells farther than `LOCAL_SEARCH_RADIUS` from the expected position are excluded."""

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "H W C"],
        templates: Float[Array, "N 3 C"],
        expected_xy: Float[Array, "N 2"],
        hidden: Float[Array, "N D"],
    ) -> Match:
        height, width, channels = features.shape
        controls = nn.Dense(TEMPLATE_COUNT + 4, kernel_init=nn.initializers.zeros, name="settings")(hidden)
        weights = 10 * nn.softplus(controls[:, :TEMPLATE_COUNT])
        inverse_width, slope, max_penalty, no_match_bias = controls[:, TEMPLATE_COUNT:].T

        def compute_similarity(template: Float[Array, "N C"]) -> Float[Array, "N cells"]:
            cells = features.reshape(-1, channels).astype(self.dtype)
            return jnp.dot(template.astype(self.dtype), cells.T, preferred_element_type=jnp.float32)

        centers = jnp.asarray(to_pixels(make_pixel_grid((height, width)).reshape(-1, 2), self.stride))
        squared_dx = (centers[:, 0] - expected_xy[:, :1]) ** 2
        squared_distance = squared_dx + (centers[:, 1] - expected_xy[:, 1:]) ** 2
        falloff = jnp.log1p(squared_distance * (nn.softplus(2 * inverse_width) / 16**2)[:, None])
        penalty = 2 * nn.softplus(slope)[:, None] * falloff
        penalty = jnp.minimum(penalty, 10 * nn.softplus(max_penalty)[:, None])
        if not self.is_global:
            penalty += 100.0 * (squared_distance > LOCAL_SEARCH_RADIUS**2)
        logits = compute_similarity((weights[..., None] * templates).sum(1)) - penalty
        no_match_logits = 0.7 * weights.sum(1) + 4 * no_match_bias

        sharpness = 20 * jnp.exp(self.param("log_sharpness", nn.initializers.zeros, ()))
        best_cell, max_logit = argmax_2d(logits.reshape(-1, height, width))
        xy, log_odds = to_pixels(best_cell, self.stride), jax.lax.stop_gradient(max_logit - no_match_logits)
        query_logits = sharpness * compute_similarity(templates[:, QUERY])
        return Match(
            xy=xy,
            log_odds=log_odds,
            logits=logits.reshape(-1, height, width),
            no_match_logits=no_match_logits,
            query_template_logits=query_logits.reshape(-1, height, width),
        )
