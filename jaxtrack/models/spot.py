"""SPOT (Dong and Fu, ICCV 2025): causal dense tracking by a RAFT decoder with a streaming memory."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int, Num, PRNGKeyArray

from jaxtrack.config import check_range, require
from jaxtrack.layers.bank import MemoryBank, MemoryReader
from jaxtrack.layers.encoders import ENCODERS
from jaxtrack.layers.flow import ConvHead, MotionEncoder
from jaxtrack.layers.loops import iterate_refinement
from jaxtrack.layers.recurrent import GateInputs, SeparableGRU
from jaxtrack.models.base import Features, Params, Resampling
from jaxtrack.models.conditioned import LanguageConditionedModel
from jaxtrack.models.dense import DenseModel, Fields, create_identity_field
from jaxtrack.ops.blocks import in_blocks
from jaxtrack.ops.coordinates import Size
from jaxtrack.ops.resizing import build_pyramid, upsample_convex
from jaxtrack.ops.splatting import SplatMode, splat
from jaxtrack.ops.trees import concatenate_trees
from jaxtrack.ops.volumes import CorrelationLookup, build_correlation_lookup

STRIDE = 4
LEVEL_COUNT = 4
RADIUS = 4
INITIAL_LOGIT = 11.5115585
"""The logit of 1 − 1e-5, as the official code computes it in float32."""


class RefinementState(NamedTuple):
    """The values that each iteration updates on the reference frame's cells, and its motion features."""

    flow: Float[Array, "*batch H W 2"]
    logit: Float[Array, "*batch H W 1"]
    hidden: Float[Array, "*batch H W D"]
    motion: Float[Array, "*batch H W D"]


class SpotState(NamedTuple):
    """The state of `Spot`. Maps have a frame axis of length 1."""

    frame_count: Int[Array, ""]
    """The number of frames processed, including the reference frame."""
    reference: Float[Array, "1 H W C"]
    context: Float[Array, "1 H W D"]
    sensory: Float[Array, "1 H W D"]
    initial: RefinementState
    """The values from which the next frame's refinement starts."""
    bank: MemoryBank


@dataclass(frozen=True, kw_only=True)
class Spot(DenseModel, LanguageConditionedModel):
    """SPOT, with a setting for each of the paper's ablations."""

    name: ClassVar[str] = "spot"
    loss_name: ClassVar[str] = "spot"
    smallest_side: ClassVar[int] = STRIDE * 2 ** (LEVEL_COUNT - 1)
    resampling: ClassVar[Resampling] = "edges"
    has_confidence: ClassVar[bool] = False
    gains_from_bfloat16: ClassVar[bool] = True

    size: Size = (480, 856)
    iterations: int = 16
    output_iteration: int = 4
    """The iteration that is output, as in the official demo. Later iterations affect only later frames."""
    memory_frames: int = 3
    """The capacity of the memory bank. 0 disables it."""
    query_projector: bool = True
    fusion: bool = True
    """If false, the readout of the bank replaces the frame's features."""
    splat: SplatMode = "linear"
    sensory: bool = True
    warm_flow: bool = True
    warm_hidden: bool = True
    warm_logit: Literal["extrapolate", "clip", "none"] = "extrapolate"
    """The official demo extrapolates. The official training reuses the last logit, clipped to ±11."""
    encoder: str = "last_stage"
    """A name in `ENCODERS`."""
    encoder_widths: tuple[int, int, int] = (64, 96, 128)
    hidden: int = 128
    visible_threshold: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_positive("iterations", "output_iteration", "encoder_widths")
        require(
            self.output_iteration <= self.iterations,
            f"model.output_iteration must be at most model.iterations ({self.iterations}), "
            f"got {self.output_iteration}.",
        )
        check_range("model.memory_frames", self.memory_frames, 0)
        check_range("model.hidden", self.hidden, 6)

    def size_for(self, picture: Size) -> Size:
        return self.size

    @property
    def encoder_module(self) -> nn.Module:
        """The encoder. It has two sets of parameters: for matching, and for the reference frame's context."""
        return ENCODERS[self.encoder](self.encoder_widths, 2 * self.hidden, self.precision)

    @property
    def decoder(self) -> "Decoder":
        return Decoder(self, parent=None)

    def init(self, key: PRNGKeyArray) -> Params:
        encoder_key, context_key, decoder_key = jax.random.split(key, 3)
        frames = jnp.zeros((1, self.smallest_side, self.smallest_side, 3))
        params = {
            "encoder": self.encoder_module.init(encoder_key, frames)["params"],
            "context": self.encoder_module.init(context_key, frames)["params"],
        }
        maps = self._apply_encoder(params["encoder"], frames)
        decoder = self.decoder.init(decoder_key, self.start(params, (maps, frames), 0), maps)
        return {**params, "decoder": decoder["params"], **self.init_language_params(key, [2 * self.hidden])}

    def encode(self, params: Params, frames: Num[Array, "T H W 3"], context: Any = None) -> Features:
        """Return the features and also the frames, because `start` runs the context encoder on the first."""
        maps = self._apply_encoder(params["encoder"], frames)
        (maps,) = self.condition_features(params, [maps], frames, context)
        return maps, frames

    def _apply_encoder(self, params: Params, frames: Num[Array, "T H W 3"]) -> Float[Array, "T h w C"]:
        return in_blocks(
            lambda frames: self.encoder_module.apply({"params": params}, 2 * (frames / 255) - 1),
            frames,
            cost=frames[0].size * self.encoder_widths[0] // 3,
        )

    def start(self, params: Params, features: Features, slots: int) -> SpotState:
        reference, frame = features
        hidden, context = jnp.split(self._apply_encoder(params["context"], frame), 2, -1)
        zeros = jnp.zeros_like(hidden)
        initial = RefinementState(zeros[..., :2], zeros[..., :1] + INITIAL_LOGIT, jnp.tanh(hidden), zeros)
        keys = hidden if self.query_projector else reference  # Only its shape is used.
        bank = MemoryBank.create_empty(self.memory_frames, keys[0], reference[0])
        return SpotState(jnp.array(0), reference, nn.relu(context), zeros, initial, bank)

    def advance(self, params: Params, state: SpotState, features: Features) -> tuple[SpotState, Fields]:
        maps, _ = features

        @jax.jit  # So that it is traced once.
        def track_frame() -> Any:
            return self.decoder.apply({"params": params["decoder"]}, state, maps)

        def skip_reference_frame() -> tuple[SpotState, Fields]:
            _, shapes = jax.eval_shape(track_frame)
            return state, Fields(*(create_identity_field(field.shape) for field in shapes))

        next_state, fields = jax.lax.cond(state.frame_count > 0, track_frame, skip_reference_frame)
        return next_state._replace(frame_count=state.frame_count + 1), fields


class Decoder(nn.Module):
    """Tracks the reference frame into one more frame: read the memory, refine, then write the memory."""

    config: Spot

    def setup(self) -> None:
        config, width, dtype = self.config, self.config.hidden, self.config.precision
        self.recall = MemoryReader(width if config.query_projector else None, config.fusion, dtype)
        self.motion = MotionEncoder(width, 2 * width, width, 7, dtype)
        self.gru = SeparableGRU(width, dtype, context=True, sensory=config.sensory)
        self.sensory_gru = SeparableGRU(width, dtype)
        self.flow_head, self.logit_head = ConvHead(2, 3, dtype), ConvHead(1, 3, dtype)
        self.flow_scores = ConvHead(9 * STRIDE**2, 1, dtype)
        self.logit_scores = ConvHead(9 * STRIDE**2, 1, dtype)

    def __call__(self, state: SpotState, features: Float[Array, "1 H W C"]) -> tuple[SpotState, Fields]:
        config = self.config
        if config.memory_frames:
            keys, features = self.recall(state.bank, features)
        pyramid = build_pyramid(features, LEVEL_COUNT)
        lookup = build_correlation_lookup(state.reference[0], pyramid, RADIUS, "zero", config.precision)
        gate_inputs = self.gru.compute_gate_inputs(state.context, state.sensory)
        early_count, late_count = config.output_iteration, config.iterations - config.output_iteration
        output, early_iterates = iterate_refinement(self, state.initial, early_count, lookup, gate_inputs)
        final, late_iterates = iterate_refinement(self, output, late_count, lookup, gate_inputs)

        state = state._replace(initial=self.compute_warm_start(state.initial, final))
        if config.sensory:
            state = state._replace(sensory=self.sensory_gru(state.sensory, final.motion))
        if config.memory_frames:
            values = splat(
                state.reference[0], final.flow[0], nn.sigmoid(final.logit[0, ..., 0]), config.splat
            )
            state = state._replace(bank=state.bank.add(keys[0], values))

        iterates = jax.tree.map(lambda array: array[:, 0], concatenate_trees([early_iterates, late_iterates]))
        return state, Fields(self.upsample_field(output), self.upsample_field(iterates)[:, None])

    def refine(
        self, state: RefinementState, lookup: CorrelationLookup, gate_inputs: GateInputs
    ) -> RefinementState:
        """Run one iteration."""
        flow, logit = stop_gradient((state.flow, state.logit))
        # The published weights expect two more channels, which are always zero.
        motion = self.motion(lookup(flow), jnp.concatenate([flow, logit, jnp.zeros_like(flow)], -1))
        hidden = self.gru(state.hidden, motion, gate_inputs)
        return RefinementState(flow + self.flow_head(hidden), logit + self.logit_head(hidden), hidden, motion)

    def upsample_field(self, state: RefinementState) -> Float[Array, "T H W 4"]:
        flow = upsample_convex(STRIDE * state.flow, 0.25 * self.flow_scores(state.hidden), STRIDE)
        logit = upsample_convex(state.logit, 0.25 * self.logit_scores(state.hidden), STRIDE)
        return jnp.concatenate([flow, logit, logit], -1)

    def compute_warm_start(self, initial: RefinementState, final: RefinementState) -> RefinementState:
        """Return the next frame's initial values. Extrapolation continues the step from this frame's."""
        logits = {"extrapolate": 2 * final.logit - initial.logit, "clip": final.logit.clip(-11, 11)}
        return initial._replace(
            flow=2 * final.flow - initial.flow if self.config.warm_flow else initial.flow,
            logit=logits.get(self.config.warm_logit, initial.logit),
            hidden=final.hidden if self.config.warm_hidden else initial.hidden,
        )
