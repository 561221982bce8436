"""SPOT's memory bank: the keys of recent frames, with the reference features warped to those frames."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxtrack.layers.basic import Conv
from jaxtrack.ops.blocks import in_blocks
from jaxtrack.ops.products import attend

MIN_BLOCK_QUERIES = 256
"""Each block of queries reads the whole bank, so a smaller block would be limited by memory bandwidth."""


class MemoryBank(NamedTuple):
    """A first-in, first-out queue of L frames."""

    keys: Float[Array, "*batch L H W K"]
    values: Float[Array, "*batch L H W C"]
    is_filled: Bool[Array, "*batch L"]

    @staticmethod
    def create_empty(
        frame_count: int, keys: Float[Array, "H W K"], values: Float[Array, "H W C"]
    ) -> "MemoryBank":
        return MemoryBank(
            jnp.zeros((frame_count, *keys.shape)),
            jnp.zeros((frame_count, *values.shape)),
            jnp.zeros(frame_count, bool),
        )

    def add(self, keys: Float[Array, "H W K"], values: Float[Array, "H W C"]) -> "MemoryBank":
        """Return the bank with this frame appended and the oldest removed."""
        entry = keys, values, jnp.array(True)
        return MemoryBank(
            *(jnp.concatenate([old[1:], new[None]]) for old, new in zip(self, entry, strict=True))
        )

    def read(self, queries: Float[Array, "H W K"], dtype: DTypeLike) -> Float[Array, "H W C"]:
        """Attend from each query to every cell of every stored frame."""
        keys, values = (array.reshape(1, -1, 1, array.shape[-1]) for array in (self.keys, self.values))
        key_mask = self.is_filled.repeat(keys.shape[1] // len(self.is_filled))
        readout = in_blocks(
            lambda queries: attend(queries, keys, values, key_mask, dtype),
            queries.reshape(1, -1, 1, queries.shape[-1]),
            cost=len(key_mask),
            axis=1,
            min_block_size=MIN_BLOCK_QUERIES,
        )
        return readout.reshape(self.values.shape[1:])


class MemoryReader(nn.Module):
    """Projects a frame's features to keys, and enhances the features with a readout of the bank."""

    key_width: int | None
    """If None, the features themselves are the keys."""
    fusion: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, bank: MemoryBank, features: Float[Array, "1 H W C"]
    ) -> tuple[Float[Array, "1 H W K"], Float[Array, "1 H W C"]]:
        """Return the frame's keys and its enhanced features. An empty bank leaves the features unchanged."""
        keys = features
        if self.key_width:
            orthogonal = nn.initializers.orthogonal()
            keys = Conv(self.key_width, 3, self.dtype, kernel_init=orthogonal, name="key")(features)
        readout = bank.read(keys[0], self.dtype)[None]
        if self.fusion:
            fuse = Conv(features.shape[-1], 3, self.dtype, kernel_init=nn.initializers.zeros, name="fuse")
            readout = features + fuse(jnp.concatenate([features, readout], -1))
        return keys, jnp.where(bank.is_filled.any(), readout, features)
