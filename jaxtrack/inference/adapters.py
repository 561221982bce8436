"""Everything in which inference differs between point models and dense models."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Int

from jaxtrack.inference.runner import ChunkRunner, RunnerConfig
from jaxtrack.inference.staggered import StaggeredRunner
from jaxtrack.models import DenseModel, Model


@dataclass(frozen=True)
class ModelAdapter:
    """For a point model, which accepts queries on any frame of a pass."""

    model: Model
    flow_spacing: ClassVar[int] = 8
    """The default distance, in the model's pixels, between the points from which flow is interpolated."""

    @property
    def uses_support_points(self) -> bool:
        return not self.model.independent

    @property
    def can_refill(self) -> bool:
        return not self.model.offline

    def get_pass_start(self, query_frame: int) -> int:
        """Return the latest frame at which a pass may start without changing the track of a query.

        Windows that end before the first query have no effect, so they are skipped.
        """
        model = self.model
        return 0 if model.offline else max(0, (query_frame - model.window) // model.hop + 1) * model.hop

    def find_pass_boundaries(
        self, frames: Int[np.ndarray, " N"], stops: Int[np.ndarray, " N"], keep_together: bool
    ) -> Bool[np.ndarray, " _"]:
        """Return whether each query after the first needs a new pass: it does after a gap in time.

        Args:
            frames: The query frames, in increasing order.
            stops: The frame before which each query's track ends.
            keep_together: Whether support points must be tracked through the gaps.
        """
        is_after_gap = frames[1:] > np.maximum.accumulate(stops)[:-1]
        return np.zeros_like(is_after_gap) if keep_together else is_after_gap

    def create_stream_runner(self, config: RunnerConfig) -> ChunkRunner | StaggeredRunner:
        return ChunkRunner(config)


class DenseAdapter(ModelAdapter):
    """For a dense model, whose queries must all lie on the first frame of a pass."""

    flow_spacing = 1
    uses_support_points = False
    can_refill = False

    def get_pass_start(self, query_frame: int) -> int:
        return query_frame

    def find_pass_boundaries(
        self, frames: Int[np.ndarray, " N"], stops: Int[np.ndarray, " N"], keep_together: bool
    ) -> Bool[np.ndarray, " _"]:
        return np.diff(frames) > 0

    def create_stream_runner(self, config: RunnerConfig) -> StaggeredRunner:
        return StaggeredRunner(config)


def create_adapter(model: Model) -> ModelAdapter:
    return DenseAdapter(model) if isinstance(model, DenseModel) else ModelAdapter(model)
