"""CoTracker2 (Karaev et al., ECCV 2024): each track refines a feature vector along with its position."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.layers.attention import GLOROT_INIT, TimeTrackTransformer
from jaxtrack.layers.basic import LayerNorm, Linear, declare_fixed_table
from jaxtrack.layers.loops import blockwise, iterate_refinement
from jaxtrack.layers.recurrent import ConvGRU
from jaxtrack.models.cotracker import HEAD_INIT, LEVEL_COUNT, RADIUS, CoTracker, Pyramid, WindowInputs
from jaxtrack.ops.correlation import correlate_window
from jaxtrack.ops.elementwise import exact_gelu, layer_norm
from jaxtrack.ops.embeddings import embed_linear_frequencies, make_position_table, make_sincos_table
from jaxtrack.ops.sampling import sample, sample_around

POSITION_TABLE_SIZE = (96, 128)
"""In cells. It does not depend on the size of the video."""


class RefinementState(NamedTuple):
    """The values that each iteration updates."""

    cells: Float[Array, "*batch N S 2"]
    features: Float[Array, "*batch N S C"]
    hidden: Float[Array, "*batch 1 N S D"] | None
    """The state of the GRU decoder, if the model has it."""


@dataclass(frozen=True, kw_only=True)
class CoTracker2(CoTracker):
    """CoTracker2, or with a `window_frames` of 16, CoTracker2.1."""

    name: ClassVar[str] = "cotracker2"
    loss_name: ClassVar[str] = "cotracker2"
    has_confidence: ClassVar[bool] = False
    gains_from_bfloat16: ClassVar[bool] = False
    """Its motion embedding reaches 969 radians per cell, which can amplify rounding to whole pixels."""
    initial_logits: ClassVar[tuple[float, ...]] = (10.0,)

    window_frames: int = 8
    layers: int = 6
    decoder: Literal["linear", "gru"] = "linear"
    """The layer that maps the transformer's output to updates. The GRU is RAFT's, along the time axis."""
    absolute_positions: bool = True
    """Whether tokens embed a track's start position. If not, a model trained on crops accepts any size."""
    wrong_axis_mask: bool = False
    """Reproduce the official code's attention mask when the track count equals `proxies`, which is a bug.
    Importing an official checkpoint sets it, and training clears it."""

    def build_transformer(self) -> TimeTrackTransformer:
        return TimeTrackTransformer(
            self.layers, self.heads, self.proxies, self.joint, self.precision, self.wrong_axis_mask
        )

    def sample_query_features(
        self, features: Pyramid, cells: Float[Array, "N 2"], frame: Int[Array, " N"]
    ) -> Float[Array, "N C"]:
        return sample_around(features[0], frame, cells, 0)[:, 0]

    @property
    def refiner(self) -> "Refiner":
        return Refiner(self, parent=None)


class Refiner(nn.Module):
    """Refines the positions and track features of one window."""

    config: CoTracker2

    def setup(self) -> None:
        config, dtype = self.config, self.config.precision
        # A token has the motion embedding, the correlations, the track feature, a mask and a logit.
        channels = 130 + LEVEL_COUNT * (2 * RADIUS + 1) ** 2 + config.channels + 2
        self.time_embedding = declare_fixed_table(
            self, "time_table", make_sincos_table, config.window_frames, channels
        )
        self.position_embedding = jnp.zeros((1, 1, channels))
        if config.absolute_positions:
            self.position_embedding = declare_fixed_table(
                self, "position_table", make_position_table, *POSITION_TABLE_SIZE, channels
            )
        self.gru = ConvGRU(config.width, (1, 5), dtype)
        self.embed = Linear(config.width, dtype, GLOROT_INIT)
        self.transformer = config.build_transformer()
        self.update = Linear(2 + config.channels, kernel_init=HEAD_INIT)
        self.feature_norm = LayerNorm(1e-5)
        self.feature_update = Linear(config.channels, dtype)
        self.visibility = Linear(1)

    def __call__(
        self, pyramid: Pyramid, window: WindowInputs
    ) -> tuple[Float[Array, "M N S 2"], Float[Array, "1 N S 1"]]:
        """Return every iteration's cells, and the visibility logits after the last iteration."""
        constants = window.is_new_frame, window.logits, sample(self.position_embedding, window.cells[:, 0])
        features = jnp.repeat(window.query_features[:, None], len(self.time_embedding), 1)
        hidden = None
        if self.config.decoder == "gru":
            hidden = jnp.zeros((1, *features.shape[:2], self.config.width))
        initial = RefinementState(window.cells, features, hidden)
        final, iterates = iterate_refinement(
            self, initial, self.config.iterations, pyramid, window, constants
        )
        return iterates.cells, self.visibility(final.features)[None]

    def refine(
        self, state: RefinementState, pyramid: Pyramid, window: WindowInputs, constants: tuple[Array, ...]
    ) -> RefinementState:
        """Run one iteration. `constants` are the last three arguments of `build_tokens`."""

        def embed_tracks(refiner: Refiner, *tracks: Any) -> Float[Array, "n S D"]:
            return refiner.embed(refiner.build_tokens(pyramid, *tracks))

        cells, features, hidden = stop_gradient(state.cells), state.features, state.hidden
        cost = features[0].size * (2 * RADIUS + 2) ** 2
        x = blockwise(self, embed_tracks, cells, features, *constants, cost=cost)
        x = self.transformer(x, window.used, window.active)
        if hidden is not None:
            hidden = self.gru(hidden, layer_norm(x)[None])
        update = self.update(x if hidden is None else hidden[0])
        cells += update[..., :2]
        return RefinementState(cells, features + self.compute_feature_delta(update[..., 2:]), hidden)

    def build_tokens(
        self,
        pyramid: Pyramid,
        cells: Float[Array, "N S 2"],
        features: Float[Array, "N S C"],
        is_new_frame: Bool[Array, "N S"],
        logits: Float[Array, "N S 1"],
        position_embedding: Float[Array, "N D"],
    ) -> Float[Array, "N S D"]:
        templates = features * features.shape[-1] ** -0.5
        correlations = [
            correlate_window(maps, cells / 2**level, templates, radius=RADIUS)
            for level, maps in enumerate(pyramid)
        ]
        motion = embed_linear_frequencies(cells - cells[:, :1])
        tokens = jnp.concatenate([motion, *correlations, features, is_new_frame[..., None], logits], -1)
        return tokens + position_embedding[:, None] + self.time_embedding

    def compute_feature_delta(self, update: Float[Array, "*tokens C"]) -> Float[Array, "*tokens C"]:
        return exact_gelu(self.feature_update(self.feature_norm(update)))
