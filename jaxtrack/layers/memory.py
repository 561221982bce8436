"""The appearance memory of each point.

At each scale, a point keeps three templates: from its query frame, a running average over the frames in
which it was clearly visible, and from the last frame. A template holds the feature at the point and at four
neighbors, which show how the surroundings have rotated, scaled or shifted.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtrack.ops.correlation import unit
from jaxtrack.ops.sampling import sample

TEMPLATE_COUNT = 3
QUERY, AVERAGE, LAST = range(TEMPLATE_COUNT)
SAMPLE_OFFSETS = np.array([[0, 0], [-2, 0], [2, 0], [0, -2], [0, 2]], np.float32)

Templates = Float[Array, "N 5 C"]
TemplateMemory = Float[Array, "N 5 3 C"]


def make_empty_memory(slot_count: int, channels: int) -> TemplateMemory:
    return jnp.zeros((slot_count, len(SAMPLE_OFFSETS), TEMPLATE_COUNT, channels))


def sample_templates(features: Float[Array, "H W C"], cells: Float[Array, "N 2"]) -> Templates:
    """Sample unit-length features at `cells` and at their four neighbors."""
    return unit(sample(features, cells[:, None] + SAMPLE_OFFSETS))


def init_memory(templates: Templates) -> TemplateMemory:
    """Create the memory of points from the `templates` of their query frame."""
    return jnp.stack([templates] * TEMPLATE_COUNT, axis=2)


def update_memory(memory: TemplateMemory, templates: Templates, rate: Float[Array, " N"]) -> TemplateMemory:
    """Store this frame's `templates`, and move the average toward them by `rate`, from 0 to 1."""
    average = memory[:, :, AVERAGE]
    average = unit(average + rate[:, None, None] * (templates - average))
    return jnp.stack([memory[:, :, QUERY], average, templates], axis=2)
