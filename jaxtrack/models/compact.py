"""`compact`, the default model. It is causal, takes one frame per step, and tracks points independently."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int, Num, PRNGKeyArray

from jaxtrack.config import check_range
from jaxtrack.layers import memory
from jaxtrack.layers.basic import MAX_LAYER_COUNT
from jaxtrack.layers.neighbors import (
    EMBEDDING_SIZE,
    PROBE_SPACING,
    NeighborAttention,
    ObjectEmbedding,
    Probes,
)
from jaxtrack.layers.pyramid import STRIDES, ClipPyramid
from jaxtrack.layers.recurrent import GRU
from jaxtrack.layers.refinement import PyramidLevel, Refinement
from jaxtrack.layers.search import GlobalSearch, Match
from jaxtrack.models.base import Estimates, Features, Params, Slots, VisibleScore
from jaxtrack.models.conditioned import LanguageConditionedModel
from jaxtrack.ops.coordinates import Size, is_in_bounds, to_cells
from jaxtrack.ops.correlation import unit
from jaxtrack.ops.motion import (
    apply_homography,
    estimate_homography,
    fit_homography,
    make_probe_cells,
    match_probes,
)
from jaxtrack.ops.trees import concatenate_trees, frames_of, select

SEARCH_STRIDE = 8
SEARCH_LEVEL = STRIDES.index(SEARCH_STRIDE)
REFINEMENT_STRIDES = ((8, 16), (4, 8), (4,))
"""The strides of the feature maps that each refinement reads."""
OFFSCREEN_VELOCITY_DECAY = 0.999
"""The fraction of its velocity that a point outside the frame keeps per frame, so that it comes to rest."""


class CompactState(NamedTuple):
    """The state of `Compact`."""

    xy: Float[Array, "*batch N 2"]
    velocity: Float[Array, "*batch N 2"]
    """In pixels per frame, relative to the scene's motion."""
    hidden: Float[Array, "*batch N D"]
    memories: tuple[Float[Array, "*batch N 5 3 _"], ...]
    """The template memory at each of `STRIDES`."""
    object_memory: Float[Array, "*batch N E"] | None = None
    """The state of `NeighborAttention`, if the model has it."""


class CompactAux(NamedTuple):
    """The intermediate results of one step, which the loss reads from `Estimates.trace`."""

    expected_xy: Float[Array, "*frames N 2"]
    match: Match
    refined_xy: tuple[Float[Array, "*frames N 2"], ...]


@dataclass(frozen=True, kw_only=True)
class Compact(LanguageConditionedModel):
    """A recurrent tracker on CLIP features, with a global search and three local refinements per frame."""

    name: ClassVar[str] = "compact"
    size_multiple: ClassVar[int] = STRIDES[-1]
    independent: ClassVar[bool] = True
    loss_name: ClassVar[str] = "compact"

    channels: tuple[int, int, int] = (64, 96, 128)
    """The channel count of the features at strides 4, 8 and 16."""
    clip_width: int = 64
    clip_blocks: tuple[int, int] = (3, 4)
    hidden: int = 256
    """The size of each point's recurrent state."""
    radius: int = 3
    """The radius of the local correlation, in cells."""
    global_search: bool = True
    scene_motion: bool = True
    """Whether points are expected to move with the scene, in addition to their own velocity."""
    neighbor_attention: bool = False
    """Whether points are also expected to move with the object around them."""
    visible_score: VisibleScore = "product"
    visible_threshold: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_positive("channels", "hidden", "radius")
        check_range("model.clip_width", self.clip_width, 2)
        check_range("model.clip_blocks", self.clip_blocks, 1, MAX_LAYER_COUNT)

    @property
    def encoder_module(self) -> ClipPyramid:
        return ClipPyramid(self.channels, self.clip_width, self.clip_blocks, self.precision, parent=None)

    @property
    def decoder(self) -> "Decoder":
        return Decoder(self.radius, self.global_search, self.precision, parent=None)

    def init(self, key: PRNGKeyArray) -> Params:
        encoder_key, decoder_key = jax.random.split(key)
        levels, encoder = self.encoder_module.init_with_output(encoder_key, jnp.zeros((1, 16, 16, 3)))
        params = {"encoder": encoder["params"], **self.init_language_params(key, self.channels)}
        if self.neighbor_attention:
            embedding = ObjectEmbedding(self.precision).init(key, jnp.zeros(sum(self.channels[1:])))
            params["probe_embedding"] = embedding["params"]
        maps, probes = frames_of((levels, self._embed_probes(params, levels)), 0)
        decoder = self.decoder.init(decoder_key, self.start({}, levels, 1), maps, probes)
        return params | {"decoder": decoder["params"]}

    def encode(self, params: Params, frames: Num[Array, "T H W 3"], context: Any = None) -> Features:
        """Return a map for each of `STRIDES`, the `Probes` or None, and each frame's homography.

        The homographies are identities, and the probes are unmatched, until `link` fills them in.
        """
        with jax.default_matmul_precision("highest"):
            levels: Any = self.encoder_module.apply({"params": params["encoder"]}, frames)
        if self.language:
            levels = [unit(level) for level in self.condition_features(params, levels, frames, context)]
        return *levels, self._embed_probes(params, levels), jnp.tile(jnp.eye(3), (len(frames), 1, 1))

    def _embed_probes(self, params: Params, maps: Sequence[Float[Array, "T _ _ _"]]) -> Probes | None:
        if not self.neighbor_attention:
            return None
        x, y = _get_probe_cells(maps[1]).T
        features = jnp.concatenate([maps[1][:, y, x], maps[2][:, y // 2, x // 2]], -1)
        variables = {"params": params["probe_embedding"]}
        with jax.default_matmul_precision("highest"):
            embedding: Any = ObjectEmbedding(self.precision).apply(variables, features)
        xy, displacement, quality = (jnp.zeros((*features.shape[:2], width)) for width in (2, 2, 3))
        return Probes(embedding, xy, displacement, quality)

    def link(self, features: Features, earlier: Features) -> Features:
        """Match each frame with the previous one, to estimate the motion of the scene and of the probes."""
        if not (self.scene_motion or self.neighbor_attention):
            return features
        *maps, probes, homographies = features
        current = stop_gradient(maps[SEARCH_LEVEL])
        previous = concatenate_trees([stop_gradient(earlier[SEARCH_LEVEL]), current[:-1]])
        with jax.default_matmul_precision("highest"):
            if self.neighbor_attention:
                probes, homographies = self._link_probes(probes, homographies, previous, current)
            else:
                homographies = jax.vmap(partial(estimate_homography, stride=SEARCH_STRIDE))(previous, current)
        return *maps, probes, homographies

    def _link_probes(
        self,
        probes: Probes,
        homographies: Float[Array, "T 3 3"],
        previous: Float[Array, "T H W C"],
        current: Float[Array, "T H W C"],
    ) -> tuple[Probes, Float[Array, "T 3 3"]]:
        """Match the probes. With `scene_motion`, also fit the homographies to those matches."""
        size = current.shape[1] * SEARCH_STRIDE, current.shape[2] * SEARCH_STRIDE
        match = partial(match_probes, cells=_get_probe_cells(current), stride=SEARCH_STRIDE)
        xy, previous_xy, quality = jax.vmap(match)(current, previous)
        if self.scene_motion:
            homographies = jax.vmap(partial(fit_homography, size=size))(previous_xy, xy)
        displacement = xy - jax.vmap(partial(apply_homography, size=size))(homographies, previous_xy)
        return Probes(probes.embedding, xy, displacement, quality), homographies

    def start(self, params: Params, features: Features, slots: int) -> CompactState:
        return CompactState(
            xy=jnp.zeros((slots, 2)),
            velocity=jnp.zeros((slots, 2)),
            hidden=jnp.zeros((slots, self.hidden)),
            memories=tuple(memory.make_empty_memory(slots, channels) for channels in self.channels),
            object_memory=jnp.zeros((slots, EMBEDDING_SIZE)) if self.neighbor_attention else None,
        )

    def step(
        self, params: Params, state: CompactState, features: Features, queries: Slots
    ) -> tuple[CompactState, Estimates]:
        *maps, probes, homography = frames_of(features, 0)
        state = state._replace(xy=apply_homography(homography, state.xy, _get_frame_size(maps)))
        with jax.default_matmul_precision("highest"):
            outputs: Any = self.decoder.apply({"params": params["decoder"]}, state, maps, probes)
        tracked_state, memory_rates, tracked_estimates = outputs

        # Up to and including its query frame, a slot is reinitialized at its query.
        is_tracked = queries.used & (queries.frame < 0)
        certain_logits = jnp.full(is_tracked.shape, 10.0)
        query_estimates = Estimates(queries.xy, certain_logits, certain_logits)
        estimates = select(is_tracked, tracked_estimates._replace(trace=None), query_estimates)
        xy = stop_gradient(estimates.xy)
        templates = [
            memory.sample_templates(level, to_cells(xy, stride))
            for level, stride in zip(maps, STRIDES, strict=True)
        ]
        memories = tuple(map(memory.update_memory, state.memories, templates, memory_rates.T))
        initial_state = self.start(params, features, len(xy))._replace(
            xy=xy, memories=tuple(map(memory.init_memory, templates))
        )
        next_state = select(is_tracked, tracked_state._replace(memories=memories), initial_state)
        return next_state, frames_of(estimates._replace(trace=tracked_estimates.trace), None)


class Decoder(nn.Module):
    """Tracks points into the next frame: predict the motion, search, refine, then classify visibility."""

    radius: int
    global_search: bool
    dtype: str

    @nn.compact
    def __call__(
        self, state: CompactState, maps: Sequence[Float[Array, "_ _ _"]], probes: Probes | None
    ) -> tuple[CompactState, Float[Array, "N 3"], Estimates]:
        """Return the next state, the rate at which to update each scale's memory, and the estimates."""
        levels = {
            stride: PyramidLevel(stride, features, level_memory)
            for stride, features, level_memory in zip(STRIDES, maps, state.memories, strict=True)
        }
        size = _get_frame_size(maps)
        expected_xy, hidden, object_memory = state.xy + state.velocity, state.hidden, state.object_memory
        if probes is not None and object_memory is not None:
            template = jnp.concatenate([scale[:, 0, memory.AVERAGE] for scale in state.memories[1:]], -1)
            correction, hidden, object_memory = NeighborAttention(self.dtype, name="neighbors")(
                probes, state.xy, state.velocity, hidden, template, object_memory
            )
            expected_xy += correction
        prior_xy = stop_gradient(expected_xy)

        search_level = levels[SEARCH_STRIDE]
        search = GlobalSearch(SEARCH_STRIDE, self.dtype, self.global_search, name="search")
        match = search(search_level.features, search_level.memory[:, 0], prior_xy, hidden)
        has_match = match.log_odds > -1
        has_distant_match = has_match & (jnp.abs(match.xy - prior_xy).max(-1) > SEARCH_STRIDE)
        xy = select(has_distant_match, match.xy, prior_xy)

        gru, refined_xy = GRU(self.dtype, name="gru"), []
        for index, strides in enumerate(REFINEMENT_STRIDES):
            # Only offsets: the correlations show the frame's edges, and its size must not matter.
            offsets = jnp.concatenate([prior_xy - xy, state.xy - xy, match.xy - xy], -1)
            cues = jnp.arcsinh(jnp.concatenate([offsets / 2, match.log_odds[:, None]], -1)) / 2
            refine = Refinement(gru, self.radius, self.dtype, name=f"refine{index}")
            xy, hidden = refine([levels[stride] for stride in strides], xy, hidden, cues)
            if index == 0:  # If the first refinement rejects the match, return to the prior.
                reject_logits = nn.Dense(1, kernel_init=nn.initializers.zeros, name="doubt")(hidden)
                xy += nn.sigmoid(2 * reject_logits - 4) * (prior_xy - xy)
            refined_xy.append(xy)
            xy = stop_gradient(xy)

        x = nn.silu(nn.Dense(hidden.shape[-1], dtype=self.dtype, name="judge")(hidden))
        logits = nn.Dense(4 + len(STRIDES), kernel_init=nn.initializers.zeros, name="verdict")(x)
        visible_logits, confidence_logits = 2 * logits[:, 0], 2 * logits[:, 1]
        momentum, velocity_gain = nn.sigmoid(logits[:, 2:3] + 2), nn.sigmoid(logits[:, 3:4])
        velocity = (1 - velocity_gain) * momentum * state.velocity + velocity_gain * (xy - state.xy)
        memory_rates = nn.sigmoid(logits[:, 4:] - 1) * stop_gradient(nn.sigmoid(visible_logits))[:, None]

        is_offscreen = ~has_match & ~is_in_bounds(prior_xy, size, margin=2.0)
        final_xy, velocity = select(
            is_offscreen, (prior_xy, OFFSCREEN_VELOCITY_DECAY * state.velocity), (refined_xy[-1], velocity)
        )
        xy = stop_gradient(final_xy)
        visible_logits = jnp.where(is_in_bounds(xy, size), visible_logits, jnp.minimum(visible_logits, -3))
        trace = CompactAux(expected_xy, match, tuple(refined_xy))
        next_state = CompactState(xy, velocity, hidden, state.memories, object_memory)
        return next_state, memory_rates, Estimates(final_xy, visible_logits, confidence_logits, trace)


def _get_frame_size(maps: Sequence[Float[Array, "_ _ _"]]) -> Size:
    return maps[0].shape[0] * STRIDES[0], maps[0].shape[1] * STRIDES[0]


def _get_probe_cells(search_maps: Float[Array, "T H W C"]) -> Int[np.ndarray, "M 2"]:
    height, width = search_maps.shape[1:3]
    rows, columns = (math.ceil(side * SEARCH_STRIDE / PROBE_SPACING) for side in (height, width))
    return make_probe_cells((height, width), (rows, columns))
