"""The immutable values that a `Tracker` passes down to its jobs and streams."""

from dataclasses import dataclass

import jax
import numpy as np

from jaxtrack.inference.chunk_programs import prepare_context
from jaxtrack.inference.options import Options
from jaxtrack.inference.replicas import Replicas
from jaxtrack.inference.runner import RunnerConfig
from jaxtrack.inference.transform import FrameTransform
from jaxtrack.io.video import Video
from jaxtrack.models import Model
from jaxtrack.ops.coordinates import Size


@dataclass(frozen=True, eq=False)
class TrackerConfig:
    model: Model
    replicas: Replicas
    options: Options
    is_size_fixed: bool
    """Whether `model.size` applies to every video, instead of `model.size_for`."""

    def create_transform(self, crop_size: Size, origin: tuple[int, int] = (0, 0)) -> FrameTransform:
        """Return the transform for the region of `crop_size` at `origin` (x, y)."""
        model = self.model
        model_size = model.size if self.is_size_fixed else model.size_for(crop_size)
        return FrameTransform(crop_size, model_size, model.resampling, self.options.overwrite_query, origin)

    def create_runner_config(self, video: Video, transform: FrameTransform) -> RunnerConfig:
        """Compute what the passes over `video` share. Frame 0 is decoded only if the model has a context."""
        model, params, context = self.model, self.replicas[0], None
        frame_like = jax.ShapeDtypeStruct((*transform.model_size, 3), np.uint8)
        if model.has_context or jax.eval_shape(model.prepare, params, frame_like) is not None:
            context = prepare_context(model, params, next(video.frames(0, transform.resize)))
        support = self.options.create_support_points(model, transform.model_size)
        return RunnerConfig(model, self.replicas, support, context)
