"""AllTracker (Harley et al., ICCV 2025): dense tracking over overlapping windows, at a stride of 8."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int, Num, PRNGKeyArray

from jaxtrack.config import require
from jaxtrack.layers.attention import TransformerBlock, attend_over_time
from jaxtrack.layers.basic import Conv, declare_fixed_table
from jaxtrack.layers.convnext import ConvNext, ConvNextBlock, declare_layer_scale
from jaxtrack.layers.flow import ConvHead, MotionEncoder
from jaxtrack.layers.loops import blockwise, iterate_refinement
from jaxtrack.layers.residual import AllStagesEncoder
from jaxtrack.models.base import Features, Keep, Model, Params, Resampling, VisibleScore
from jaxtrack.models.dense import DenseModel, Fields, create_identity_field
from jaxtrack.models.windowed import WindowedModel
from jaxtrack.ops.blocks import in_blocks
from jaxtrack.ops.coordinates import Size
from jaxtrack.ops.embeddings import make_sincos_table
from jaxtrack.ops.resizing import adaptive_avg_pool_2x, build_pyramid, resize_axis, upsample_convex
from jaxtrack.ops.trees import frames_of
from jaxtrack.ops.volumes import CorrelationLookup, build_correlation_lookup

STRIDE = 8
LEVEL_COUNT = 5
RADIUS = 4
HEAD_COUNT = 8
PADDING_MULTIPLE = 64
TRAINING_WINDOW_FRAMES = 16
IMAGENET_MEAN, IMAGENET_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class AllTrackerState(NamedTuple):
    """The state of `AllTracker`."""

    reference: Float[Array, "H W C"]
    """The features of the reference frame."""
    estimate: Float[Array, "S H W 4"]
    """The previous window's flow in cells, and its two logits."""


@dataclass(frozen=True, kw_only=True)
class AllTracker(DenseModel, WindowedModel):
    """AllTracker, with its full or its tiny encoder."""

    name: ClassVar[str] = "alltracker"
    loss_name: ClassVar[str] = "alltracker"
    resampling: ClassVar[Resampling] = "edges"
    gains_from_bfloat16: ClassVar[bool] = True

    size: Size = (1024, 1024)
    """A video is scaled up or down to fit within this size, keeping its aspect ratio."""
    window_frames: int = TRAINING_WINDOW_FRAMES
    iterations: int = 4
    keep: Keep = "first"
    """The official demo uses "first", and the official evaluation of short clips uses "last"."""
    backbone: Literal["convnext", "residual"] = "convnext"
    """The tiny model uses "residual"."""
    encoder_widths: tuple[int, int, int, int] = (64, 96, 128, 128)
    """The channel counts of the residual backbone."""
    convnext_width: int = 96
    hidden: int = 128
    visible_score: VisibleScore = "product"
    visible_threshold: float = 0.6

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_positive("encoder_widths", "convnext_width", "hidden")
        require(
            self.hidden % HEAD_COUNT == 0,
            f"model.hidden must be a multiple of {HEAD_COUNT}, got {self.hidden}.",
        )

    def size_for(self, picture: Size) -> Size:
        scale = min(max_side / side for max_side, side in zip(self.size, picture, strict=True))
        height, width = (max(int(side * scale) // STRIDE, 1) * STRIDE for side in picture)
        return height, width

    def for_clip(self, frames: int) -> Model:
        return _TwoFrameAllTracker(**asdict(replace(self, window_frames=2))) if frames <= 2 else self

    @property
    def encoder_module(self) -> nn.Module:
        if self.backbone == "residual":
            return AllStagesEncoder(self.encoder_widths, self.hidden, STRIDE, self.precision, parent=None)
        return ConvNext(self.convnext_width, 2 * self.hidden, self.precision, parent=None)

    @property
    def decoder(self) -> "Decoder":
        return Decoder(self, parent=None)

    def init(self, key: PRNGKeyArray) -> Params:
        encoder_key, decoder_key = jax.random.split(key)
        maps, encoder = self.encoder_module.init_with_output(encoder_key, jnp.zeros((1, 16, 16, 3)))
        decoder = self.decoder.init(decoder_key, maps[0], maps, jnp.zeros((*maps.shape[:3], 4)))
        return {"encoder": encoder["params"], "decoder": decoder["params"]}

    def encode(self, params: Params, frames: Num[Array, "T H W 3"], context: Any = None) -> Features:
        """Return the features of the padded frames, and an empty array whose shape records their size."""

        def encode_block(frames: Num[Array, "t H W 3"]) -> Any:
            padded = jnp.pad(frames, [(0, 0), *map(_get_padding, frames.shape[1:3]), (0, 0)], mode="edge")
            normalized = (padded / 255 - IMAGENET_MEAN) / IMAGENET_STD
            return self.encoder_module.apply({"params": params["encoder"]}, normalized)

        maps = in_blocks(encode_block, frames, cost=frames[0].size * self.convnext_width // 12)
        return maps, frames[..., :0]

    def start(self, params: Params, features: Features, slots: int) -> AllTrackerState:
        maps, _ = features
        reference = maps[0]
        return AllTrackerState(reference, jnp.zeros((self.window, *reference.shape[:2], 4)))

    def advance(
        self, params: Params, state: AllTrackerState, features: Features
    ) -> tuple[AllTrackerState, Fields]:
        maps, empty_frames = features
        initial = stop_gradient(state.estimate[self.warm_start_indices])
        outputs: Any = self.decoder.apply({"params": params["decoder"]}, state.reference, maps, initial)
        estimate, padded_fields = outputs
        height, width = empty_frames.shape[1:3]
        (top, _), (left, _) = _get_padding(height), _get_padding(width)
        fields = Fields(*(field[..., top : top + height, left : left + width, :] for field in padded_fields))
        return AllTrackerState(state.reference, estimate), fields


class _TwoFrameAllTracker(AllTracker):
    """Optical flow for a clip of two frames: only the second frame is refined."""

    def advance(
        self, params: Params, state: AllTrackerState, features: Features
    ) -> tuple[AllTrackerState, Fields]:
        _, fields = super().advance(params, state, frames_of(features, slice(1, None)))
        both_frames = (jnp.concatenate([create_identity_field(field.shape), field], -4) for field in fields)
        return state, Fields(*both_frames)

    @property
    def warm_start_indices(self) -> Int[np.ndarray, " S"]:
        return np.array([1])


def _get_padding(side: int) -> tuple[int, int]:
    total = -side % PADDING_MULTIPLE
    return total // 2, total - total // 2


class Decoder(nn.Module):
    """Refines the flow and logits from the reference frame to every frame of one window."""

    config: AllTracker

    def setup(self) -> None:
        width, dtype = self.config.hidden, self.config.precision
        self.time_embedding = declare_fixed_table(
            self, "time_table", make_sincos_table, TRAINING_WINDOW_FRAMES, width
        )
        self.motion = MotionEncoder(width, 4 * width, 2 * width, 5, dtype)
        # No skip connection bypasses these two. float32 here halves the error of bfloat16, and costs little.
        self.compress, self.finish = Conv(width, 1), Conv(width, 1)
        self.time = [TimeBlock(dtype) for _ in range(self.config.layers)]
        self.space = [ConvNextBlock(dtype) for _ in range(self.config.layers)]
        self.flow_head, self.logit_head = ConvHead(2, 3, dtype), ConvHead(2, 3, dtype)
        self.scores = ConvHead(9 * STRIDE**2, 1, dtype)

    def __call__(
        self,
        reference: Float[Array, "H W C"],
        maps: Float[Array, "S H W C"],
        initial: Float[Array, "S H W 4"],
    ) -> tuple[Float[Array, "S H W 4"], Fields]:
        """Return the final estimate at the resolution of `maps`, and the upsampled fields."""
        frame_count, width = len(maps), self.config.hidden
        pyramid = build_pyramid(maps, LEVEL_COUNT, adaptive_avg_pool_2x)
        lookup = build_correlation_lookup(reference, pyramid, RADIUS, "edge", self.config.precision)
        if frame_count == 1:
            time_embedding = self.time_embedding[1:2]
        else:
            time_embedding = resize_axis(self.time_embedding, frame_count, 0, "edges")
        context = reference[..., -width:] + time_embedding[:, None, None]
        hidden = jnp.broadcast_to(reference[..., :width], context.shape)
        (estimate, hidden), iterates = iterate_refinement(
            self, (initial, hidden), self.config.iterations, lookup, context
        )
        final_field = self.apply_per_frame("upsample_field", estimate, hidden)
        iterate_fields = [self.upsample_field(*state) for state in zip(*iterates, strict=True)]
        return estimate, Fields(final_field, jnp.stack(iterate_fields))

    def refine(
        self,
        state: tuple[Float[Array, "S H W 4"], Float[Array, "S H W D"]],
        lookup: CorrelationLookup,
        context: Float[Array, "S H W D"],
    ) -> tuple[Float[Array, "S H W 4"], Float[Array, "S H W D"]]:
        """Run one iteration on `state`, which is the estimate and the hidden features."""
        estimate, hidden = state
        flow, logits = stop_gradient(estimate[..., :2]), estimate[..., 2:]
        x = self.apply_per_frame("fuse_inputs", hidden, context, lookup(flow), flow, logits)
        for time_block, space_block in zip(self.time, self.space, strict=True):
            x = blockwise(space_block, "__call__", time_block(x), cost=4 * x[0].size)
        update, hidden = self.apply_per_frame("predict_update", x)
        return jnp.concatenate([flow, logits], -1) + update, hidden

    def apply_per_frame(self, method: str, *maps: Float[Array, "S H W _"]) -> Any:
        """Call the named `method`, which treats frames independently, on blocks of frames."""
        cell_count = maps[0].shape[1] * maps[0].shape[2]
        return blockwise(self, method, *maps, cost=cell_count * 4 * self.config.hidden)

    def fuse_inputs(
        self,
        hidden: Float[Array, "S H W D"],
        context: Float[Array, "S H W D"],
        correlation: Float[Array, "S H W K"],
        flow: Float[Array, "S H W 2"],
        logits: Float[Array, "S H W 2"],
    ) -> Float[Array, "S H W D"]:
        return self.compress(jnp.concatenate([hidden, context, self.motion(correlation, flow), logits], -1))

    def predict_update(
        self, x: Float[Array, "S H W D"]
    ) -> tuple[Float[Array, "S H W 4"], Float[Array, "S H W D"]]:
        hidden = self.finish(x)
        return jnp.concatenate([self.flow_head(hidden), self.logit_head(hidden)], -1), hidden

    def upsample_field(
        self, estimate: Float[Array, "S H W 4"], hidden: Float[Array, "S H W D"]
    ) -> Float[Array, "S h w 4"]:
        """Upsample `estimate` to pixels. The published weights expect the logits to be scaled like flow."""
        return upsample_convex(STRIDE * estimate, 0.25 * self.scores(hidden), STRIDE)


class TimeBlock(nn.Module):
    """Attention over each cell's frames. The residual branch is a whole block, with its skip connections."""

    dtype: str

    @nn.compact
    def __call__(self, x: Float[Array, "S H W D"]) -> Float[Array, "S H W D"]:
        cells = x.reshape(len(x), -1, x.shape[-1]).swapaxes(0, 1)
        attended = attend_over_time(TransformerBlock(HEAD_COUNT, self.dtype, name="block"), cells)
        return x + declare_layer_scale(self, x.shape[-1]) * attended.swapaxes(0, 1).reshape(x.shape)
