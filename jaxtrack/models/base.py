"""The interface between a model and the scan that runs it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray, Shaped

from jaxtrack.config import check_range, require
from jaxtrack.ops.coordinates import Align, Size

Params = dict[str, Any]
ParamPath = tuple[str, ...]
Features = Any
"""A pytree of arrays with the frame axis first."""
State = Any
"""A pytree of fixed-size arrays with the slot axis first."""
Precision = Literal["float32", "bfloat16"]
Keep = Literal["first", "last"]
Resampling = Literal["smooth", Align]
"""How frames are resized: in 8 bits without aliasing, or bilinearly in float32 with the given alignment."""
VisibleScore = Literal["visibility", "product"]
"""The probability of being visible, or its product with the confidence."""

MAX_SIDE = 4096


class Slots(NamedTuple):
    """The query in each of N point slots."""

    xy: Float[Any, "*batch N 2"]
    """The position, in pixels of the frames given to `encode`."""
    frame: Int[Any, "*batch N"]
    """The frame index. In `step` it is relative to the window's first frame, so earlier ones are negative."""
    used: Bool[Any, "*batch N"]
    """False for a slot that is only padding."""


class Estimates(NamedTuple):
    """A model's outputs for each frame and slot. Before a slot's query they are finite but meaningless."""

    xy: Float[Array, "*frames N 2"]
    """Positions, in pixels of the frames given to `encode`."""
    visible_logits: Float[Array, "*frames N"]
    confidence_logits: Float[Array, "*frames N"]
    """A model that has no confidence output repeats `visible_logits`."""
    trace: Any = None
    """A pytree of arrays for the loss, such as every iteration's positions. Tracking never computes it."""
    extras: dict[str, Shaped[Array, "..."]] | None = None
    """Further outputs by name, such as depth. Each has the axes of `visible_logits`, and may have more.

    They reach `Tracks.extras`, `StreamTracks.extras` and `tracks.npz` without being rescaled.
    Floating-point outputs are stored as float32.
    """


class Iterates(NamedTuple):
    """The `trace` of a model that refines a window of S frames M times."""

    xy: Float[Array, "*windows M S N 2"]
    visible_logits: Float[Array, "*windows #M S N"]
    confidence_logits: Float[Array, "*windows #M S N"]
    age: Int[Array, "*windows S N"]
    """The number of frames since the query."""
    is_supervised: Bool[Array, "*windows S N"]
    """Where the model is expected to predict the position."""

    @staticmethod
    def from_iterations(
        xy: Float[Array, "M S N 2"],
        visible_logits: Float[Array, "#M S N"],
        confidence_logits: Float[Array, "#M S N"],
        queries: Slots,
        both_ways: bool = False,
    ) -> "Iterates":
        """Build one window's trace. With `both_ways`, the frames before a query are supervised too."""
        age = jnp.arange(xy.shape[1])[:, None] - queries.frame
        return Iterates(xy, visible_logits, confidence_logits, age, (age >= 0) | both_ways)

    def get_final_estimates(self) -> Estimates:
        """Return the last iteration, with all iterations as its `trace`."""
        return Estimates(self.xy[-1], self.visible_logits[-1], self.confidence_logits[-1], self)


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A tracker: `init` and the pure functions `encode`, `start` and `step`.

    The dataclass fields are the config that is saved with the weights. A model holds no arrays and is
    hashable, so it can be a static argument of `jax.jit`.
    """

    name: ClassVar[str]
    """The name under which the model is registered, and which weights files record."""
    size_multiple: ClassVar[int] = 1
    """The height and width of the input must be multiples of this."""
    smallest_side: ClassVar[int] = 1
    """The minimum height and width of the input."""
    independent: ClassVar[bool] = False
    """Whether no slot affects another, so that points may be tracked in separate groups."""
    resampling: ClassVar[Resampling] = "smooth"
    support_grid: ClassVar[int] = 0
    """The side of the grid of support points that `Tracker` adds by default."""
    has_confidence: ClassVar[bool] = True
    """If false, the confidence repeats the visibility, and the two are never multiplied."""
    loss_name: ClassVar[str] = "tracking"
    """The entry of `LOSSES` that trains this model and its subclasses."""
    gains_from_bfloat16: ClassVar[bool] = False
    """Whether `load` chooses bfloat16 on hardware that supports it."""

    size: Size = (384, 512)
    """The (height, width) to which `Tracker` resizes a video; see `size_for`."""
    precision: Precision = "float32"
    visible_score: VisibleScore = "visibility"
    visible_threshold: float = 0.5
    """A point is visible where its score exceeds this."""

    def __post_init__(self) -> None:
        self.check_size(self.size, "The size")
        check_range("model.visible_threshold", self.visible_threshold, 0, 1)

    def check_size(self, size: Size, subject: str) -> None:
        """Raise `InputError` unless the model accepts frames of `size`. The message begins with `subject`."""
        is_valid = all(
            side % self.size_multiple == 0 and self.smallest_side <= side <= MAX_SIDE for side in size
        )
        multiples = f"multiples of {self.size_multiple} " if self.size_multiple > 1 else ""
        require(
            is_valid,
            f"{subject} {'x'.join(map(str, size))} is not supported by {self.name}: height and width must be "
            f"{multiples}from {max(self.smallest_side, self.size_multiple)} to {MAX_SIDE}.",
        )

    def check_positive(self, *fields: str) -> None:
        """Raise `InputError` unless these fields, numbers or tuples of numbers, are positive."""
        for field in fields:
            check_range(f"model.{field}", getattr(self, field), above=0)

    def size_for(self, picture: Size) -> Size:
        """Return the input size for a video whose frames have the (height, width) `picture`.

        By default it is `size`, transposed for a portrait video. A size that the user gives overrides it.
        """
        height, width = self.size
        return (width, height) if picture[0] > picture[1] and height < width else self.size

    @property
    def window(self) -> int:
        """The number of frames that one `step` receives."""
        return 1

    @property
    def hop(self) -> int:
        """The number of frames between the starts of consecutive windows."""
        return self.window

    @property
    def overlap(self) -> int:
        """The number of frames that consecutive windows share."""
        return self.window - self.hop

    @property
    def keep(self) -> Keep:
        """Which window's estimate is final, for a frame that lies in several windows."""
        return "last"

    @property
    def offline(self) -> bool:
        """Whether the model needs a whole clip at once. `for_clip` then makes its window that long."""
        return False

    def for_clip(self, frames: int) -> "Model":
        """Return the model to run on a clip of `frames` frames, all known before the first step."""
        return self

    def footprint(self, frames: int, slots: int) -> int:
        """Estimate the bytes needed for that many frames and slots, or return 0 if unknown.

        `Tracker` refuses a job that exceeds the free memory before it starts.
        """
        return 0

    @abstractmethod
    def init(self, key: PRNGKeyArray) -> Params:
        """Return randomly initialized parameters."""

    @property
    def frozen(self) -> tuple[str, ...]:
        """The paths of the parameter subtrees that are never trained."""
        return ()

    def is_pretrained_param(self, path: ParamPath) -> bool:
        """Return whether the parameter at `path` starts from pretrained weights.

        The optimizer scales the updates of these by `optimiser.clip_rate`. By default, they are the
        parameters under a layer named "clip" or "clip_pool", which `run.clip` initializes.

        Args:
            path: The parameter's keys in the tree that `init` returns, outermost first.
        """
        return "clip" in path or "clip_pool" in path

    def is_fixed_param(self, path: ParamPath) -> bool:
        """Return whether the parameter at `path` is a constant that is stored with the weights.

        It has no gradient, so the optimizer exempts it from weight decay. By default, these are the
        parameters whose name ends in "_table", as `layers.basic.declare_fixed_table` creates them.
        """
        return path[-1].endswith("_table")

    @property
    def has_context(self) -> bool:
        """Whether `prepare` is known to return a context. If false, `Tracker` traces it to find out."""
        return False

    def prepare(self, params: Params, frame: Num[Array, "H W 3"]) -> Any:
        """Compute the `context` of `encode` from the video's first frame. It is called once per video."""
        return None

    @abstractmethod
    def encode(self, params: Params, frames: Num[Array, "T H W 3"], context: Any = None) -> Features:
        """Compute features from RGB frames with values from 0 to 255, each frame independently."""

    def link(self, features: Features, earlier: Features) -> Features:
        """Fill in the features that depend on the preceding frame and are shared by all points.

        Args:
            features: The result of `encode` for consecutive frames.
            earlier: The features of the one frame before them, or of the first frame at the start of a pass.
        """
        return features

    @abstractmethod
    def start(self, params: Params, features: Features, slots: int) -> State:
        """Return a state with `slots` empty slots. `features` hold the first frame of the pass only."""

    @abstractmethod
    def step(
        self, params: Params, state: State, features: Features, queries: Slots
    ) -> tuple[State, Estimates]:
        """Track through one window, after filling each empty slot whose query lies in it.

        Returns:
            The next state, and estimates with the axes `[window, slots, ...]`.
        """

    def visible(self, estimates: Estimates) -> Bool[Array, "*frames N"]:
        """Decide from the logits where each point is visible."""
        return self.compute_score(estimates) > self.visible_threshold

    def compute_score(self, estimates: Estimates) -> Float[Array, "*frames N"]:
        """Return the probability that `visible` compares with `visible_threshold`."""
        visibility = jax.nn.sigmoid(estimates.visible_logits)
        if self.visible_score == "product" and self.has_confidence:
            return visibility * jax.nn.sigmoid(estimates.confidence_logits)
        return visibility
