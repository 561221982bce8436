"""The parts of a RAFT decoder that SPOT and AllTracker share."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.layers.basic import Conv


class MotionEncoder(nn.Module):
    """Encodes correlations and the current estimate as motion features, which end with that estimate."""

    features: int
    correlation_width: int
    estimate_width: int
    estimate_side: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, correlation: Float[Array, "T H W K"], estimate: Float[Array, "T H W E"]
    ) -> Float[Array, "T H W D"]:
        conv = partial(Conv, dtype=self.dtype)
        x = nn.relu(conv(self.correlation_width, 1, name="correlation1")(correlation))
        x = nn.relu(conv(3 * self.features // 2, 3, name="correlation2")(x))
        y = nn.relu(conv(self.estimate_width, self.estimate_side, name="estimate1")(estimate))
        y = nn.relu(conv(self.features // 2, 3, name="estimate2")(y))
        combined = jnp.concatenate([x, y], -1)
        combined = conv(self.features - estimate.shape[-1], 3, name="both")(combined)
        return jnp.concatenate([nn.relu(combined), estimate], -1)


class ConvHead(nn.Module):
    """A 3 × 3 convolution and a `side` × `side` convolution, with a ReLU between them."""

    features: int
    side: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, hidden: Float[Array, "T H W C"]) -> Float[Array, "T H W D"]:
        x = nn.relu(Conv(2 * hidden.shape[-1], 3, self.dtype, name="first")(hidden))
        return Conv(self.features, self.side, self.dtype, name="second")(x)
