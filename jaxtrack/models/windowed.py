"""What the CoTrackers and AllTracker share: windows that overlap by half, each refined iteratively."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from jaxtrack.config import check_range, require
from jaxtrack.layers.basic import MAX_LAYER_COUNT
from jaxtrack.models.base import Model

MAX_WINDOW_FRAMES = 1024


@dataclass(frozen=True, kw_only=True)
class WindowedModel(Model):
    """A model whose `hop` is half of its `window`."""

    window_frames: int = 16
    layers: int = 3
    iterations: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_positive("iterations")
        check_range("model.layers", self.layers, 1, MAX_LAYER_COUNT)
        check_range("model.window_frames", self.window_frames, 2, MAX_WINDOW_FRAMES)
        require(self.window_frames % 2 == 0, f"model.window_frames must be even, got {self.window_frames}.")

    @property
    def window(self) -> int:
        return self.window_frames

    @property
    def hop(self) -> int:
        return self.window // 2

    @property
    def warm_start_indices(self) -> Int[np.ndarray, " S"]:
        """For each frame of a window, the index of the nearest frame in the previous window."""
        return np.minimum(np.arange(self.window) + self.hop, self.window - 1)
