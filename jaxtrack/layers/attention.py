"""Transformer blocks, and CoTracker's transformer: alternating attention over time and over tracks."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxtrack.layers.basic import MLP, LayerNorm, Linear
from jaxtrack.layers.loops import blockwise
from jaxtrack.ops.elementwise import layer_norm
from jaxtrack.ops.products import attend

GLOROT_INIT = nn.initializers.glorot_uniform()


class TransformerBlock(nn.Module):
    """Attention to `context`, or self-attention without one, followed by an MLP."""

    head_count: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "B Q D"],
        context: Float[Array, "B K D"] | None = None,
        *,
        key_mask: Bool[Array, " K"] | None = None,
        query_mask: Bool[Array, " Q"] | None = None,
    ) -> Float[Array, "B Q D"]:
        """Attend only to keys in `key_mask`. A query that is not in `query_mask` attends uniformly."""
        width, normalized = x.shape[-1], layer_norm(x)
        linear = partial(Linear, dtype=self.dtype, kernel_init=GLOROT_INIT)
        context = normalized if context is None else LayerNorm(1e-5, name="context_norm")(context)
        queries = linear(width, name="query")(normalized)
        if query_mask is not None:
            queries *= query_mask[:, None]
        keys, values = jnp.split(linear(2 * width, name="key_value")(context), 2, -1)
        queries, keys, values = (
            array.reshape(*array.shape[:2], self.head_count, -1) for array in (queries, keys, values)
        )
        attended = attend(queries, keys, values, key_mask, self.dtype)
        x += linear(width, name="out")(attended.reshape(x.shape))
        return x + MLP(4 * width, width, nn.gelu, self.dtype, GLOROT_INIT, name="mlp")(layer_norm(x))


def attend_over_time(block: TransformerBlock, tracks: Float[Array, "N S D"]) -> Float[Array, "N S D"]:
    """Apply `block` to each track separately."""
    _, frame_count, width = tracks.shape
    cost = frame_count * max(4 * width, block.head_count * frame_count)
    return blockwise(block, "__call__", tracks, cost=cost)


class ProxyExchange(nn.Module):
    """Attention within each frame: proxies to points, proxies to proxies, then points to proxies."""

    head_count: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self,
        points: Float[Array, "S N D"],
        proxies: Float[Array, "S P D"],
        key_mask: Bool[Array, " N"],
        point_query_mask: Bool[Array, " N"],
        proxy_query_mask: Bool[Array, " P"],
    ) -> tuple[Float[Array, "S N D"], Float[Array, "S P D"]]:
        block = partial(TransformerBlock, self.head_count, self.dtype)
        proxies = block(name="gather")(proxies, points, key_mask=key_mask, query_mask=proxy_query_mask)
        proxies = block(name="mix")(proxies)
        return block(name="scatter")(points, proxies, query_mask=point_query_mask), proxies


class TimeTrackTransformer(nn.Module):
    """CoTracker's transformer, with one token for each track and frame."""

    layer_count: int
    head_count: int
    proxy_count: int
    """With 0, every point attends to every other."""
    joint: bool
    """If false, there is attention over time only."""
    dtype: DTypeLike
    wrong_axis_mask: bool = False
    """See `compute_gather_masks`."""

    @nn.compact
    def __call__(
        self, points: Float[Array, "N S D"], used: Bool[Array, " N"], active: Bool[Array, " N"]
    ) -> Float[Array, "N S D"]:
        """Update all tokens. Tracks that are `used` but not `active` don't affect the others."""
        point_count, frame_count, width = points.shape
        tokens = points
        if self.joint and self.proxy_count:
            initial_proxies = self.param("proxies", nn.initializers.normal(1.0), (self.proxy_count, width))
            tokens = jnp.concatenate([points, jnp.repeat(initial_proxies[:, None], frame_count, 1)])
        for layer in range(self.layer_count):
            time_block = TransformerBlock(self.head_count, self.dtype, name=f"time{layer}")
            tokens = attend_over_time(time_block, tokens)
            if self.joint:
                tokens = self._attend_over_tracks(f"tracks{layer}", tokens, used, active)
        return tokens[:point_count]

    def _attend_over_tracks(
        self, name: str, tokens: Float[Array, "M S D"], used: Bool[Array, " N"], active: Bool[Array, " N"]
    ) -> Float[Array, "M S D"]:
        point_count, width = len(used), tokens.shape[-1]
        layer_class = ProxyExchange if self.proxy_count else TransformerBlock
        layer = layer_class(self.head_count, self.dtype, name=name)

        def attend_within_frames(layer: nn.Module, tokens: Float[Array, "M s D"]) -> Float[Array, "M s D"]:
            points, proxies = jnp.split(tokens.swapaxes(0, 1), [point_count], 1)
            if not self.proxy_count:
                return layer(points, key_mask=active).swapaxes(0, 1)
            key_mask, query_mask = compute_gather_masks(used, active, self.proxy_count, self.wrong_axis_mask)
            return jnp.concatenate(layer(points, proxies, key_mask, active, query_mask), 1).swapaxes(0, 1)

        cost = len(tokens) * max(4 * width, self.head_count * (self.proxy_count or point_count))
        return blockwise(layer, attend_within_frames, tokens, cost=cost, axis=1)


def compute_gather_masks(
    used: Bool[Array, " N"], active: Bool[Array, " N"], proxy_count: int, wrong_axis_mask: bool
) -> tuple[Bool[Array, " N"], Bool[Array, " P"]]:
    """Return the key mask over tracks and the query mask over proxies, for the proxies' cross-attention.

    `wrong_axis_mask` reproduces a bug in official CoTracker2. With exactly `proxy_count` tracks, it applies
    `active` to the query axis: all tracks are attended to, and proxy n is masked if track n is inactive.
    """
    key_mask, query_mask = jnp.where(active.any(), active, used), jnp.full(proxy_count, active.any())
    if not wrong_axis_mask:
        return key_mask, query_mask
    is_square = used.sum() == proxy_count
    nth_active = active[jnp.nonzero(used, size=proxy_count)[0]]
    return jnp.where(is_square, used, key_mask), jnp.where(is_square, nth_active, query_mask)
