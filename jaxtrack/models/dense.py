"""Models that track every pixel of one frame. Point queries are sampled from their flow fields."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.models.base import Estimates, Features, Iterates, Model, Params, Slots, State
from jaxtrack.ops.sampling import sample

Field = Float[Array, "*frames H W 4"]
"""For each pixel of the reference frame: its flow (x, y), a visibility logit and a confidence logit."""


class Fields(NamedTuple):
    """A dense model's outputs for a window of S frames: flow (x, y) and two logits for each pixel."""

    final: Float[Array, "S H W 4"]
    iterates: Float[Array, "M S H W 4"]
    """The field after each of M iterations, for the loss. Tracking never computes them."""


@dataclass(frozen=True, kw_only=True)
class DenseModel(Model):
    """A model that implements `advance` instead of `step`.

    Its reference frame is the first frame of a pass, and all queries of the pass lie on it. The state
    belongs to that frame, so it has no slot axis, and `start` ignores `slots`.
    """

    @abstractmethod
    def advance(self, params: Params, state: State, features: Features) -> tuple[State, Fields]:
        """Process one window, and return the next state and a field for each of the window's frames."""

    def step(
        self, params: Params, state: State, features: Features, queries: Slots
    ) -> tuple[State, Estimates]:
        """Call `advance`, and sample its fields at the queries."""

        def sample_field(field: Field) -> tuple[Array, Array, Array]:
            values = jnp.vectorize(sample, signature="(h,w,c),(n,p)->(n,c)")(field, queries.xy)
            return queries.xy + values[..., :2], values[..., 2], values[..., 3]

        state, fields = self.advance(params, state, features)
        estimates = Estimates(*sample_field(fields.final))
        trace = Iterates.from_iterations(*sample_field(fields.iterates), queries)
        return state, estimates._replace(trace=trace)


def create_identity_field(shape: tuple[int, ...]) -> Field:
    """Return the reference frame's own field: zero flow, visible and confident."""
    return jnp.zeros(shape).at[..., 2:].set(10.0)
