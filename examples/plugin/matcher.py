"""A plug-in that registers a model, an encoder, a loss and a data source."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from data_pipeline.slide import slide, slide_truth
from data_pipeline.training_data import SOURCES
from jaxtrack.layers.encoders import ENCODERS
from jaxtrack.models import Estimates, Model, Slots, register
from jaxtrack.ops.correlation import local_correlation, soft_argmax, unit
from jaxtrack.ops.sampling import sample
from jaxtrack.ops.trees import frames_of, select
from jaxtrack.training.batch import Clip, Terms
from jaxtrack.training.losses import LOSSES, distance, mean_where


@register
@dataclass(frozen=True, kw_only=True)
class Matcher(Model):
    """Encodes each patch by a linear projection, and moves each point to its best match nearby."""

    name = "matcher"
    independent = True

    channels: int = 32

    def init(self, key: PRNGKeyArray) -> dict:
        return {"kernel": jax.random.normal(key, (7, 7, 3, self.channels)), "sharpness": jnp.array(50.0)}

    def encode(self, params: dict, frames: Array, context: Any = None) -> Float[Array, "T H W C"]:
        kernel, layout = params["kernel"] - params["kernel"].mean((0, 1)), ("NHWC", "HWIO", "NHWC")
        return unit(jax.lax.conv_general_dilated(frames / 255, kernel, (1, 1), "SAME", None, None, layout))

    def start(self, params: dict, features: Array, slots: int) -> dict:
        return {"xy": jnp.zeros((slots, 2)), "template": jnp.zeros((slots, self.channels))}

    def step(self, params: dict, state: dict, features: Array, queries: Slots) -> tuple[dict, Estimates]:
        templates = state["template"][:, None]
        similarity = local_correlation(features[0], templates, state["xy"], radius=4)[..., :1]
        moved = {**state, "xy": state["xy"] + soft_argmax(params["sharpness"] * similarity)[:, 0]}
        initial = {"xy": queries.xy, "template": sample(features[0], queries.xy)}
        state = select(queries.frame == 0, initial, moved)
        best_similarity = similarity.max((1, 2, 3))
        logits = 20 * (best_similarity - 0.7)
        # An extra output: `tracks.extras["similarity"]`, and `extra_similarity` in tracks.npz.
        extras = {"similarity": jnp.where(queries.frame == 0, 1.0, best_similarity)}
        return state, frames_of(Estimates(state["xy"], logits, logits, extras=extras), None)


@ENCODERS.register("patches")
def build_patch_encoder(widths: tuple[int, ...], channels: int, precision: str) -> nn.Module:
    """For a CoTracker or SPOT: `model.encoder = "patches"`."""
    return nn.Sequential([nn.Conv(widths[0], (8, 8), strides=4), nn.gelu, nn.Dense(channels)])


@LOSSES.register("distance")
def compute_distance_loss(estimates: Estimates, clip: Clip) -> Terms:
    return {"distance": mean_where(distance(estimates.xy, clip.xy), clip.labelled, clip)}


@SOURCES.register("slides")
@dataclass(frozen=True, kw_only=True)
class Slides:
    size: tuple[int, int] = (48, 64)

    def batches(self, seed: int, first_step: int, indices: Sequence[int]) -> Iterator[Clip]:
        for step in itertools.count(first_step):
            clips = [self.generate_clip(np.random.default_rng([seed, step, index])) for index in indices]
            yield jax.tree.map(lambda *arrays: np.stack(arrays), *clips)

    def generate_clip(self, rng: np.random.Generator) -> Clip:
        queries = rng.uniform(0, (0, self.size[1] - 8, self.size[0] - 4), (16, 3))
        frames, is_labeled = slide(4, *self.size, seed=int(rng.integers(2**31))), np.ones((4, 16), bool)
        return Clip(
            frames, slide_truth(queries, 4).astype(np.float32), is_labeled, is_labeled, np.zeros(16, np.int32)
        )
