"""Predicting a point's motion from the motion of the object around it."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.ops.correlation import unit

PROBE_SPACING = 24
"""The distance between probes, in pixels."""
EMBEDDING_SIZE = 32
HEAD_COUNT = 3
MAX_DISPLACEMENT = 96.0
"""In pixels. A longer match is an outlier."""

Embedding = Float[Array, "N E"]


class Probes(NamedTuple):
    """A fixed grid of M cells in a frame, each matched with the previous frame. All points share it."""

    embedding: Float[Array, "*frames M E"]
    xy: Float[Array, "*frames M 2"]
    displacement: Float[Array, "*frames M 2"]
    """Since the previous frame, in pixels, relative to the scene's motion."""
    quality: Float[Array, "*frames M 3"]
    """See `ProbeMatches.quality`."""


class ObjectEmbedding(nn.Module):
    """Projects features to unit vectors that training makes similar for cells that move together."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, features: Float[Array, "*batch C"]) -> Float[Array, "*batch E"]:
        def init_kernel(key: Any, shape: tuple[int, int], dtype: DTypeLike) -> Array:
            """Ignore `key`, so that the probes' and the points' projections start equal."""
            return jnp.asarray(np.random.default_rng(0).normal(0, shape[0] ** -0.5, shape), dtype)

        project = nn.Dense(EMBEDDING_SIZE, False, self.dtype, kernel_init=init_kernel, name="projection")
        return unit(project(features))


class NeighborAttention(nn.Module):
    """Attention from each point to the probes that are near it, resemble its object, and move as it does.

    Each head proposes two corrections to the expected position: to move as its probes did, and to move
    toward them. A hidden point thereby follows the visible part of its object. Points never attend to
    one another, so they stay independent.
    """

    dtype: DTypeLike

    @nn.compact
    def __call__(
        self,
        probes: Probes,
        xy: Float[Array, "N 2"],
        velocity: Float[Array, "N 2"],
        hidden: Float[Array, "N D"],
        template: Float[Array, "N C"],
        object_memory: Embedding,
    ) -> tuple[Float[Array, "N 2"], Float[Array, "N D"], Embedding]:
        """Return the correction to `xy + velocity`, the next `hidden`, and the next `object_memory`.

        `object_memory` is a running average of the embeddings that the first head attends to.
        """
        point_count, hidden_size = hidden.shape
        zeros, velocity = nn.initializers.zeros, stop_gradient(velocity)
        displacement = probes.displacement.clip(-MAX_DISPLACEMENT, MAX_DISPLACEMENT)
        origin = probes.xy - displacement
        queries = jnp.stack([ObjectEmbedding(self.dtype, name="embedding")(template), object_memory])

        distance = _compute_log_distances(xy / PROBE_SPACING, origin / PROBE_SPACING)
        velocity_difference = _compute_log_distances(velocity / 2, displacement / 2)
        similarities = jnp.einsum("qne,me->qnm", queries, probes.embedding)
        controls = nn.Dense(4 * HEAD_COUNT, kernel_init=zeros, name="controls")(hidden)
        gains = nn.softplus(2 * controls.T.reshape(4, HEAD_COUNT, point_count, 1))
        reliability = nn.Dense(HEAD_COUNT, kernel_init=zeros, name="reliability")(probes.quality)
        logits = (
            (8 * reliability + 6 * (probes.quality[:, :1] - 1)).T[:, None]
            - np.linspace(2.5, 6.0, HEAD_COUNT, dtype=np.float32)[:, None, None] * gains[0] * distance
            - 2 * gains[1] * velocity_difference
            + 4 * (gains[2] * similarities[0] + gains[3] * similarities[1])
        )
        max_logit = stop_gradient(logits.max(-1, keepdims=True))
        weights = jnp.exp(logits - max_logit)
        weight_sum = weights.sum(-1, keepdims=True)

        squared_norm = jnp.square(displacement).sum(-1, keepdims=True)
        values = jnp.concatenate([displacement, origin, squared_norm, probes.embedding], -1)
        means = jnp.einsum("hnm,mc->hnc", weights, values) / weight_sum
        mean_displacement, mean_origin, mean_squared_norm, mean_embedding = jnp.split(means, [2, 4, 5], -1)
        follow, approach = mean_displacement - velocity, (mean_origin - xy).clip(-256, 256)
        variance = jnp.maximum(mean_squared_norm - jnp.square(mean_displacement).sum(-1, keepdims=True), 0)
        cues = [
            jnp.arcsinh(follow / 2),
            jnp.arcsinh(approach / PROBE_SPACING),
            jnp.log1p(stop_gradient(variance)) / 2,
            jnp.arcsinh((max_logit + jnp.log(weight_sum)) / 4),
            2 * (mean_embedding[:, :, None] * queries.swapaxes(0, 1)).sum(-1),
        ]
        cue_rows = jnp.concatenate(cues, -1).swapaxes(0, 1).reshape(point_count, -1)

        x = nn.Dense(hidden_size // 2, dtype=self.dtype, name="fusion")(
            jnp.concatenate([hidden, cue_rows], -1)
        )
        x = nn.silu(x)
        state_update = nn.Dense(2 * hidden_size, dtype=self.dtype, kernel_init=zeros, name="state")(x)
        update, candidate = jnp.split(state_update.astype(jnp.float32), 2, -1)
        gates = 4 * nn.Dense(2 * HEAD_COUNT + 1, kernel_init=zeros, name="gates")(x).T[..., None]
        follow_logits, approach_logits, rate_logits = jnp.split(gates, [HEAD_COUNT, 2 * HEAD_COUNT])
        # The appended logit is that of keeping the point's own velocity.
        follow_weights = jax.nn.softmax(jnp.pad(follow_logits - 3, [(0, 1), (0, 0), (0, 0)]), 0)[:-1]
        return (
            (follow_weights * follow + nn.sigmoid(approach_logits - 6) * approach).sum(0),
            hidden + nn.sigmoid(2 * update - 4) * (jnp.tanh(candidate) - hidden),
            object_memory + nn.sigmoid(rate_logits[0] - 2) * (mean_embedding[0] - object_memory),
        )


def _compute_log_distances(a: Float[Array, "N 2"], b: Float[Array, "M 2"]) -> Float[Array, "N M"]:
    """Return log(1 + squared distance) for every pair."""
    return jnp.log1p(jnp.square(a[:, :1] - b[:, 0]) + jnp.square(a[:, 1:] - b[:, 1]))
