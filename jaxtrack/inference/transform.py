"""Conversion of frames and positions between a video's pixels and a model's."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Float32, Int, Num, UInt8

from jaxtrack.models.base import Resampling
from jaxtrack.ops.coordinates import Align, Size, rescale
from jaxtrack.ops.resizing import resize
from jaxtrack.types import Predictions, get_fill_value


@dataclass(frozen=True)
class FrameTransform:
    """Crops a frame to `crop_size` at `origin` (x, y), and resizes the crop to `model_size`."""

    crop_size: Size
    model_size: Size
    resampling: Resampling = "smooth"
    overwrite_query: bool = True
    origin: tuple[int, int] = (0, 0)

    @property
    def align(self) -> Align:
        return "corners" if self.resampling == "corners" else "edges"

    def resize(self, frame: UInt8[np.ndarray, "H W 3"]) -> Num[np.ndarray, "h w 3"]:
        """Return the model's input for a frame of the video."""
        (left, top), (height, width) = self.origin, self.crop_size
        crop = frame[top : top + height, left : left + width]
        if crop.shape[:2] == self.model_size:
            return crop
        if self.resampling == "smooth":
            return _resize_antialiased(crop, self.model_size)
        return resize(crop, self.model_size, self.align)

    def to_model(self, xy: Float32[np.ndarray, "N 2"]) -> Float32[np.ndarray, "N 2"]:
        """Convert positions from the video's pixels to the model's."""
        return rescale(xy - np.array(self.origin, np.float32), self.crop_size, self.model_size, self.align)

    def to_video(
        self,
        predictions: Predictions,
        age: Int[np.ndarray, "F N"],
        query_xy: Float32[np.ndarray, "N 2"],
        is_bidirectional: bool = False,
    ) -> Predictions:
        """Convert predictions from the model's pixels to the video's, and apply `overwrite_query`.

        With `overwrite_query`, a point is visible at its query on that frame, and hidden there before it.

        Args:
            predictions: The model's outputs.
            age: The number of frames since each point's query.
            query_xy: The queries, in the video's pixels.
            is_bidirectional: Whether the model also predicts the frames before a query, which are then kept.
        """
        xy = rescale(predictions.xy, self.model_size, self.crop_size, self.align)
        xy += np.array(self.origin, np.float32)
        if not self.overwrite_query:
            return replace(predictions, xy=xy)
        is_query = age == 0
        is_tracked = ~is_query if is_bidirectional else age > 0
        extras = {name: array.copy() for name, array in predictions.extras.items()}
        for array in extras.values():
            array[~(is_tracked | is_query)] = get_fill_value(array.dtype)
        return Predictions(
            xy=np.where(is_tracked[..., None], xy, query_xy),
            visible=np.where(is_tracked, predictions.visible, is_query),
            confidence=np.where(is_tracked, predictions.confidence, is_query),
            extras=extras,
        )


def _resize_antialiased(frame: UInt8[np.ndarray, "H W 3"], size: Size) -> UInt8[np.ndarray, "h w 3"]:
    """Downsample large frames by averaging, because skipping pixels makes fine texture flicker."""
    height, width = size
    while all(old % 2 == 0 and old >= 2 * new for old, new in zip(frame.shape[:2], size, strict=True)):
        # Halving is many times faster than averaging by any other factor.
        frame = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if frame.shape[1] > 1.5 * width or frame.shape[0] > 1.5 * height:
        reduced_size = min(width, frame.shape[1]), min(height, frame.shape[0])
        frame = cv2.resize(frame, reduced_size, interpolation=cv2.INTER_AREA)
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR)
