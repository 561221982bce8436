"""CoTracker3 (Karaev et al. 2024): correlation between patches, online or over a whole clip at once."""

from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

from jaxtrack.layers.attention import GLOROT_INIT
from jaxtrack.layers.basic import MLP, Linear, declare_fixed_table
from jaxtrack.layers.loops import blockwise, iterate_refinement
from jaxtrack.models.base import Model
from jaxtrack.models.cotracker import HEAD_INIT, LEVEL_COUNT, RADIUS, CoTracker, Pyramid, WindowInputs
from jaxtrack.ops.correlation import correlate_patches
from jaxtrack.ops.elementwise import exact_gelu
from jaxtrack.ops.embeddings import embed_octave_frequencies, make_sincos_table
from jaxtrack.ops.resizing import resize_axis
from jaxtrack.ops.sampling import sample_around

MOTION_SCALE = np.array([128, 96, 128, 96], np.float32)
"""The feature map's width and height in training. It does not depend on the size of the video."""

Patches = tuple[Float[Array, "N K C"], ...]
"""The features around each point's query, at each pyramid level."""


@dataclass(frozen=True, kw_only=True)
class CoTracker3(CoTracker):
    """CoTracker3, in its online or offline variant."""

    name: ClassVar[str] = "cotracker3"
    loss_name: ClassVar[str] = "cotracker3"
    initial_logits: ClassVar[tuple[float, ...]] = (0.0, 0.0)

    offline: bool = False
    """If true, `window_frames` is only the length of the time table, which is resized to the clip's."""

    @property
    def hop(self) -> int:
        return self.window if self.offline else super().hop

    def for_clip(self, frames: int) -> Model:
        return _WholeClipCoTracker3(**vars(self), clip_frames=frames) if self.offline else self

    def normalize_features(self, maps: Float[Array, "T H W C"]) -> Float[Array, "T H W C"]:
        return maps * jax.lax.rsqrt(jnp.maximum(jnp.square(maps).sum(-1, keepdims=True), 1e-12))

    def sample_query_features(
        self, features: Pyramid, cells: Float[Array, "N 2"], frame: Int[Array, " N"]
    ) -> Patches:
        return tuple(
            sample_around(maps, frame, cells / 2**level, RADIUS) for level, maps in enumerate(features)
        )

    @property
    def refiner(self) -> "Refiner":
        return Refiner(self, parent=None)


@dataclass(frozen=True, kw_only=True)
class _WholeClipCoTracker3(CoTracker3):
    clip_frames: int

    @property
    def window(self) -> int:
        return self.clip_frames


class Refiner(nn.Module):
    """Refines the positions and logits of one window."""

    config: CoTracker3

    def setup(self) -> None:
        config, dtype = self.config, self.config.precision
        # A token has two logits, the correlation features of each level, and the motion embedding.
        channels = 2 + LEVEL_COUNT * 2 * config.channels + 84
        self.time_embedding = declare_fixed_table(
            self, "time_table", make_sincos_table, config.window_frames, channels
        )
        self.correlation = MLP(config.width, 2 * config.channels, exact_gelu, dtype)
        self.embed = Linear(config.width, dtype, GLOROT_INIT)
        self.transformer = config.build_transformer()
        self.update = Linear(2, kernel_init=HEAD_INIT)
        self.verdict = Linear(2, kernel_init=HEAD_INIT)  # Updates the visibility and confidence logits.

    def __call__(
        self, pyramid: Pyramid, window: WindowInputs
    ) -> tuple[Float[Array, "M N S 2"], Float[Array, "M N S 2"]]:
        """Return every iteration's cells and logits."""
        initial = window.cells, window.logits
        _, iterates = iterate_refinement(self, initial, self.config.iterations, pyramid, window)
        return iterates

    def refine(
        self,
        state: tuple[Float[Array, "N S 2"], Float[Array, "N S 2"]],
        pyramid: Pyramid,
        window: WindowInputs,
    ) -> tuple[Float[Array, "N S 2"], Float[Array, "N S 2"]]:
        """Run one iteration on `state`, which is the cells and the logits."""

        def embed_tracks(refiner: Refiner, *tracks: Any) -> Float[Array, "n S D"]:
            return refiner.embed(refiner.build_tokens(pyramid, *tracks))

        cells, logits = stop_gradient(state[0]), state[1]
        cost = cells.shape[1] * (2 * RADIUS + 2) ** 2 * self.config.channels
        x = blockwise(self, embed_tracks, window.query_features, cells, logits, cost=cost)
        x = self.transformer(x, window.used, window.used)  # Tracks are attended to before their query, too.
        return cells + self.update(x), logits + self.verdict(x)

    def build_tokens(
        self, pyramid: Pyramid, patches: Patches, cells: Float[Array, "N S 2"], logits: Float[Array, "N S 2"]
    ) -> Float[Array, "N S D"]:
        correlations = [
            self.correlation(correlate_patches(maps, cells / 2**level, patch, RADIUS, self.config.precision))
            for level, (maps, patch) in enumerate(zip(pyramid, patches, strict=True))
        ]
        padded = jnp.pad(cells, ((0, 0), (1, 1), (0, 0)), mode="edge")
        motion = jnp.concatenate([cells - padded[:, 2:], cells - padded[:, :-2]], -1) / MOTION_SCALE
        time_embedding = resize_axis(self.time_embedding, cells.shape[1], 0, "edges")
        return jnp.concatenate([logits, *correlations, embed_octave_frequencies(motion)], -1) + time_embedding
