"""What CoTracker2 and CoTracker3 share: the encoder, overlapping windows and iterative refinement."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray

from jaxtrack.config import check_range, require
from jaxtrack.layers.attention import TimeTrackTransformer
from jaxtrack.layers.encoders import ENCODERS
from jaxtrack.models.base import Estimates, Features, Iterates, Params, Resampling, Slots
from jaxtrack.models.conditioned import LanguageConditionedModel
from jaxtrack.models.windowed import WindowedModel
from jaxtrack.ops.blocks import in_blocks
from jaxtrack.ops.coordinates import Size
from jaxtrack.ops.resizing import build_pyramid
from jaxtrack.ops.trees import select

STRIDE = 4
LEVEL_COUNT = 4
RADIUS = 3
HEAD_INIT = nn.initializers.normal(0.001)

Pyramid = tuple[Float[Array, "S _ _ C"], ...]


class CoTrackerState(NamedTuple):
    """Each point's features at its query, and the previous window's estimates."""

    filled: Bool[Array, " N"]
    query_features: Any
    cells: Float[Array, "N S 2"]
    logits: Float[Array, "N S K"]


class WindowInputs(NamedTuple):
    """The initial values of a window's refinement. Positions are in cells: pixels divided by `STRIDE`."""

    query_features: Any
    """Zero until the window that contains the query."""
    cells: Float[Array, "N S 2"]
    logits: Float[Array, "N S K"]
    is_new_frame: Bool[Array, "N S"]
    """The frames from the query onward that no window has estimated yet."""
    used: Bool[Array, " N"]
    active: Bool[Array, " N"]
    """The slots whose query lies in this window or before it."""


@dataclass(frozen=True, kw_only=True)
class CoTracker(WindowedModel, LanguageConditionedModel):
    """The base class of `CoTracker2` and `CoTracker3`."""

    size_multiple: ClassVar[int] = STRIDE
    smallest_side: ClassVar[int] = STRIDE * 2 ** (LEVEL_COUNT - 1)
    resampling: ClassVar[Resampling] = "corners"
    support_grid: ClassVar[int] = 6
    gains_from_bfloat16: ClassVar[bool] = True
    initial_logits: ClassVar[tuple[float, ...]]
    """The initial visibility logit, followed by the confidence logit if the model has one."""

    iterations: int = 6
    joint: bool = True
    """Whether tracks attend to one another."""
    proxies: int = 64
    """The number of proxy tracks that mediate that attention. With 0 it is direct, at a quadratic cost."""
    width: int = 384
    heads: int = 8
    encoder: str = "all_stages"
    """A name in `ENCODERS`."""
    encoder_widths: tuple[int, int, int, int] = (64, 96, 128, 128)
    channels: int = 128
    visible_threshold: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_positive("width", "heads", "encoder_widths", "channels")
        check_range("model.proxies", self.proxies, 0)
        require(
            self.width % self.heads == 0,
            f"model.width must be a multiple of model.heads ({self.heads}), got {self.width}.",
        )
        require(self.channels % 4 == 0, f"model.channels must be a multiple of 4, got {self.channels}.")

    def size_for(self, picture: Size) -> Size:
        return self.size

    def footprint(self, frames: int, slots: int) -> int:
        """Count the frames and their pyramids, and each slot's query features and 3 copies of its tokens."""
        frame_count = frames if self.offline else self.window
        pyramid = (jnp.zeros((1, 1, 1, self.channels)),) * LEVEL_COUNT
        query_features = jax.eval_shape(lambda: self.start({}, pyramid, 1).query_features)
        query_elements = sum(array.size for array in jax.tree.leaves(query_features))
        slot_elements = query_elements + 3 * frame_count * self.width
        frame_elements = self.size[0] * self.size[1] * (3 * 3 + 1.4 * self.channels / STRIDE**2)
        return round(4 * (frame_count * frame_elements + (slots + self.proxies) * slot_elements))

    @property
    def encoder_module(self) -> nn.Module:
        return ENCODERS[self.encoder](self.encoder_widths, self.channels, self.precision)

    def build_transformer(self) -> TimeTrackTransformer:
        """Create the transformer. The refiner calls this in its `setup`."""
        return TimeTrackTransformer(self.layers, self.heads, self.proxies, self.joint, self.precision)

    @abstractmethod
    def sample_query_features(
        self, features: Pyramid, cells: Float[Array, "N 2"], frame: Int[Array, " N"]
    ) -> Any:
        """Sample each point's features at `cells` in the window's frame with the index `frame`."""

    @property
    @abstractmethod
    def refiner(self) -> nn.Module:
        """The module that maps a `Pyramid` and `WindowInputs` to each iteration's cells and logits."""

    def init(self, key: PRNGKeyArray) -> Params:
        encoder_key, refiner_key = jax.random.split(key)
        frames = jnp.zeros((1, self.smallest_side, self.smallest_side, 3))
        encoder = self.encoder_module.init(encoder_key, frames)
        pyramid = (jnp.zeros((self.window, 1, 1, self.channels)),) * LEVEL_COUNT
        filled, query_features, cells, logits = self.start({}, pyramid, 1)
        window = WindowInputs(query_features, cells, logits, cells[..., 0] > 0, filled, filled)
        return {
            "encoder": encoder["params"],
            "refiner": self.refiner.init(refiner_key, pyramid, window)["params"],
            **self.init_language_params(key, [self.channels]),
        }

    def encode(self, params: Params, frames: Num[Array, "T H W 3"], context: Any = None) -> Features:
        def encode_block(frames: Num[Array, "t H W 3"]) -> Pyramid:
            maps: Any = self.encoder_module.apply({"params": params["encoder"]}, 2 * (frames / 255) - 1)
            (maps,) = self.condition_features(params, [maps], frames, context)
            return build_pyramid(self.normalize_features(maps), LEVEL_COUNT)

        return in_blocks(encode_block, frames, cost=frames[0].size * self.encoder_widths[0] // 8)

    def normalize_features(self, maps: Float[Array, "T H W C"]) -> Float[Array, "T H W C"]:
        """Normalize the encoder's output before the pyramid is built. By default, it is unchanged."""
        return maps

    def start(self, params: Params, features: Features, slots: int) -> CoTrackerState:
        query_shapes = jax.eval_shape(
            self.sample_query_features, features, jnp.zeros((slots, 2)), jnp.zeros(slots, int)
        )
        return CoTrackerState(
            filled=jnp.zeros(slots, bool),
            query_features=jax.tree.map(jnp.zeros_like, query_shapes),
            cells=jnp.zeros((slots, self.window, 2)),
            logits=jnp.zeros((slots, self.window, len(self.initial_logits))),
        )

    def init_window(self, state: CoTrackerState, features: Pyramid, queries: Slots) -> WindowInputs:
        """Continue each track from the previous window, or start it at its query position in every frame."""
        xy, query_frame, used = map(jnp.asarray, queries)
        query_cells, frame_indices = xy / STRIDE, jnp.arange(self.window)
        active = used & (query_frame < self.window)

        def fill_new_slots(query_features: Any, is_new: Array, cells: Array, frame: Array) -> Any:
            return select(is_new, self.sample_query_features(features, cells, frame), query_features)

        query_features = in_blocks(
            fill_new_slots,
            state.query_features,
            active & ~state.filled,
            query_cells,
            query_frame.clip(0, self.window - 1),
            cost=(2 * RADIUS + 2) ** 2 * self.channels,
        )
        cells, logits = select(
            state.filled,
            (state.cells[:, self.warm_start_indices], state.logits[:, self.warm_start_indices]),
            (query_cells[:, None], jnp.array(self.initial_logits)),
        )
        is_new_frame = frame_indices >= jnp.where(state.filled, self.overlap, query_frame)[:, None]
        return WindowInputs(query_features, cells, logits, is_new_frame, used, active)

    def step(
        self, params: Params, state: CoTrackerState, features: Features, queries: Slots
    ) -> tuple[CoTrackerState, Estimates]:
        window = self.init_window(state, features, queries)
        outputs: Any = self.refiner.apply({"params": params["refiner"]}, features, window)
        cells, logits = outputs
        xy, frame_logits = STRIDE * cells.swapaxes(1, 2), logits.swapaxes(1, 2)
        trace = Iterates.from_iterations(
            xy, frame_logits[..., 0], frame_logits[..., -1], queries, both_ways=self.offline
        )
        next_state = CoTrackerState(window.active, window.query_features, cells[-1], logits[-1])
        return next_state, trace.get_final_estimates()
