"""Refinement of a position from the local correlations around it."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.layers.memory import TEMPLATE_COUNT
from jaxtrack.layers.recurrent import GRU
from jaxtrack.ops.coordinates import to_cells
from jaxtrack.ops.correlation import local_correlation, soft_argmax


class PyramidLevel(NamedTuple):
    """One scale of a frame's features, with the points' memory at that scale."""

    stride: int
    features: Float[Array, "H W C"]
    memory: Float[Array, "N 5 3 _"]


class Refinement(nn.Module):
    """One update of each point's position and recurrent state.

    Its inputs are correlations and never features, so training on generated clips generalizes to real
    ones. Each template proposes a step: the offset of its correlation peak, minus that of a perfect match.
    The update is a learned weighted sum of the proposals, plus a correction.
    """

    gru: GRU
    radius: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        levels: Sequence[PyramidLevel],
        xy: Float[Array, "N 2"],
        hidden: Float[Array, "N D"],
        cues: Float[Array, "N _"],
    ) -> tuple[Float[Array, "N 2"], Float[Array, "N D"]]:
        point_count, width = hidden.shape
        correlation_rows, steps, summaries = [], [], [cues]
        for stride, features, memory in levels:
            templates = memory.reshape(point_count, -1, memory.shape[-1]).astype(self.dtype)
            correlation = local_correlation(features, templates, to_cells(xy, stride), self.radius)
            center_correlation = jnp.concatenate(
                [correlation[..., :TEMPLATE_COUNT], correlation[..., -1:]], -1
            )
            sharpness = 20 * jnp.exp(self.param(f"log_sharpness{stride}", nn.initializers.zeros, ()))
            peaks = soft_argmax(sharpness * center_correlation)
            steps.append(stride * (peaks[:, :TEMPLATE_COUNT] - peaks[:, TEMPLATE_COUNT:]))
            summaries += [peaks.reshape(point_count, -1), 4 * center_correlation.max((1, 2)) - 3]
            correlation_rows.append(correlation.reshape(point_count, -1).astype(self.dtype))

        x = nn.Dense(3 * width // 2, dtype=self.dtype, name="correlations")(
            jnp.concatenate(correlation_rows, -1)
        )
        x += nn.Dense(3 * width // 2, dtype=self.dtype, name="cues")(jnp.concatenate(summaries, -1))
        x = nn.silu(nn.LayerNorm(dtype=self.dtype, name="norm")(x))
        x = nn.silu(nn.Dense(width, dtype=self.dtype, name="mix")(x))
        hidden = self.gru(hidden, x)

        proposals = jnp.concatenate(steps, 1)
        proposal_count = proposals.shape[1]
        x = nn.silu(nn.Dense(width, dtype=self.dtype, name="decide")(jnp.concatenate([hidden, x], -1)))
        outputs = nn.Dense(proposal_count + 2, kernel_init=nn.initializers.zeros, name="update")(x)
        weighted_step = ((outputs[:, :proposal_count, None] + 1) / proposal_count * proposals).sum(1)
        return xy + weighted_step + outputs[:, proposal_count:] * levels[0].stride / 2, hidden
