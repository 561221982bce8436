"""Geometric and photometric augmentation of a clip's frames, with the matching changes to its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from data_pipeline.validation import check_positive_interval
from jaxtrack.config import check_range
from jaxtrack.io.video import Frame
from jaxtrack.ops.coordinates import Size, is_in_bounds

Frames = UInt8[np.ndarray, "T H W 3"]
Positions = Float32[np.ndarray, "T N 2"]

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
HUE_ROTATION_GENERATOR = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
"""The cross-product matrix of the gray axis, for Rodrigues' rotation formula in RGB space."""
MAX_COLOR_CHANGE = 0.2
"""The maximum relative change of brightness, contrast and saturation."""
MAX_HUE_CHANGE = 0.5
"""In radians."""
BLUR_SIGMA_RANGE = (0.1, 2.0)
DRIFT_MOMENTUM = 0.8
"""The correlation of the zoom and pan velocities between consecutive frames."""


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The augmentation keys of `[data]`. The defaults scale a frame to cover `size` and crop it randomly."""

    size: Size = (256, 320)
    fit: float = 1.0
    """The probability of first scaling the frame to just cover `size`, instead of keeping its resolution."""
    scale: tuple[float, float] = (1.0, 1.0)
    """The range of an additional scale factor. The frame and its padding always cover `size`."""
    padding: int = 0
    """The maximum width in pixels of the black border beyond the frame's edge."""
    zoom: float = 0.0
    """The standard deviation of the relative change of each axis's scale per frame."""
    pan: float = 0.0
    """The standard deviation of the crop's displacement per frame, in pixels."""
    flip: tuple[float, float] = (0.0, 0.0)
    """The probabilities of a horizontal and of a vertical flip."""
    colour: float = 0.0
    """The probability that a clip gets per-frame jitter of brightness, contrast, saturation and hue."""
    blur: float = 0.0
    """The probability that a clip gets a per-frame Gaussian blur."""
    erase: float = 0.0
    """The probability that a frame after the first gets filled rectangles, which occlude points."""
    erase_count: int = 10
    """The maximum number of rectangles per frame."""
    erase_side: tuple[int, int] = (2, 99)
    """The inclusive range of a rectangle's sides, in pixels."""

    def __post_init__(self) -> None:
        for name in ("fit", "flip", "colour", "blur", "erase"):
            check_range(f"data.{name}", getattr(self, name), 0, 1)
        for name in ("size", "erase_count"):
            check_range(f"data.{name}", getattr(self, name), above=0)
        for name in ("padding", "zoom", "pan"):
            check_range(f"data.{name}", getattr(self, name), 0)
        for name in ("scale", "erase_side"):
            check_positive_interval(f"data.{name}", getattr(self, name))

    def apply(
        self,
        images: Sequence[UInt8[np.ndarray, "h w 3"]],
        xy: Positions,
        visible: Bool[np.ndarray, "T N"],
        rng: np.random.Generator,
    ) -> tuple[Frames, Positions, Bool[np.ndarray, "T N"]]:
        """Return the augmented `(frames, xy, visible)`.

        A point that leaves the crop or lies under an erased rectangle keeps its position and becomes
        occluded.
        """
        visible_indices = np.flatnonzero(visible[0])
        anchor = xy[0, rng.choice(visible_indices)] if len(visible_indices) else None
        source_size = images[0].shape[0], images[0].shape[1]
        scale, shift = self._sample_crops(source_size, len(images), anchor, rng)
        frames = np.empty((len(images), *self.size, 3), np.uint8)
        for image, frame, *crop in zip(images, frames, scale, shift, strict=True):
            _warp_image(image, frame, *crop)
        xy = xy * scale[:, None].astype(np.float32) + shift[:, None].astype(np.float32)
        visible = visible & is_in_bounds(xy, self.size)

        has_color_jitter, has_blur = rng.random(2) < (self.colour, self.blur)
        for frame_index, frame in enumerate(frames):
            if frame_index > 0 and rng.random() < self.erase:
                visible[frame_index] &= ~self._erase_rectangles(frame, xy[frame_index], rng)
            if has_color_jitter:
                cv2.transform(frame, _sample_color_transform(frame, rng), frame)
            if has_blur:
                cv2.GaussianBlur(frame, (0, 0), rng.uniform(*BLUR_SIGMA_RANGE), frame)
        return frames, xy, visible

    def _sample_crops(
        self,
        source_size: Size,
        frame_count: int,
        anchor: Float[np.ndarray, "2"] | None,
        rng: np.random.Generator,
    ) -> tuple[Float[np.ndarray, "T 2"], Float[np.ndarray, "T 2"]]:
        """Return `(scale, shift)` of each frame's map `xy * scale + shift`. Crop 0 contains `anchor`."""
        image_extent, crop_extent = np.array(source_size[::-1], float), np.array(self.size[::-1], float)
        cover_scale = (crop_extent / image_extent).max()
        base_scale = cover_scale if rng.random() < self.fit else max(cover_scale, 1)
        min_scale = (np.maximum(crop_extent - 2 * self.padding, 1) / image_extent).max()
        initial_scale = max(base_scale * rng.uniform(*self.scale), min_scale)
        zoom = np.exp(_sample_drift(frame_count, self.zoom, rng)).clip(0.5, 2)
        scale = np.maximum(initial_scale * zoom, min_scale)

        # The crop's top left corner in the scaled image. Integer offsets keep an unscaled image sharp.
        min_corner = np.full_like(scale, -self.padding)
        max_corner = np.floor(image_extent * scale - crop_extent + self.padding + 1e-6)
        low, high = min_corner[0], max_corner[0]
        if anchor is not None:
            anchor_pixel = np.floor((anchor + 0.5) * scale[0])
            low, high = np.clip([anchor_pixel - (crop_extent - 1), anchor_pixel], low, high)
        center = (rng.integers(low, high + 1) + crop_extent / 2) / scale[0]
        pan = _sample_drift(frame_count, self.pan, rng)
        corner = np.round(center * scale - crop_extent / 2 + pan).clip(min_corner, max_corner)
        shift, is_flipped = (scale - 1) / 2 - corner, rng.random(2) < self.flip
        return np.where(is_flipped, -scale, scale), np.where(is_flipped, crop_extent - 1 - shift, shift)

    def _erase_rectangles(
        self, frame: Frame, xy: Float32[np.ndarray, "N 2"], rng: np.random.Generator
    ) -> Bool[np.ndarray, " N"]:
        """Fill random rectangles of `frame` with their mean color. Return the mask of covered points."""
        rectangle_count = rng.integers(1, self.erase_count + 1)
        low = rng.integers(self.size[::-1], size=(rectangle_count, 2))
        high = low + rng.integers(*self.erase_side, (rectangle_count, 2), endpoint=True)
        for (left, top), (right, bottom) in zip(low.tolist(), high.tolist(), strict=True):
            color = cv2.mean(frame[top:bottom, left:right])
            cv2.rectangle(frame, (left, top), (right - 1, bottom - 1), color, cv2.FILLED)
        x, y = xy.T[:, None] + 0.5
        return ((x >= low[:, :1]) & (x < high[:, :1]) & (y >= low[:, 1:]) & (y < high[:, 1:])).any(0)


def _sample_drift(
    frame_count: int, velocity_std: float, rng: np.random.Generator
) -> Float[np.ndarray, "T 2"]:
    """Return a smooth 2D random walk that starts at zero."""
    velocity = rng.normal(0, velocity_std, (frame_count, 2))
    for frame_index in range(1, frame_count):
        velocity[frame_index] = (
            DRIFT_MOMENTUM * velocity[frame_index - 1]
            + np.sqrt(1 - DRIFT_MOMENTUM**2) * velocity[frame_index]
        )
    return velocity.cumsum(0) - velocity[0]


def _warp_image(
    image: Frame,
    out: UInt8[np.ndarray, "h w 3"],
    scale: Float[np.ndarray, "2"],
    shift: Float[np.ndarray, "2"],
) -> None:
    """Write `image`, mapped by `xy * scale + shift`, into `out`."""
    if (max_scale := np.abs(scale).max()) < 0.5:  # Bilinear samples would skip pixels.
        old_size = np.array(image.shape[1::-1])
        new_size = np.ceil(old_size * max_scale).astype(int)
        image = cv2.resize(image, new_size.tolist(), interpolation=cv2.INTER_AREA)
        scale, shift = scale * old_size / new_size, shift + scale * (old_size / new_size - 1) / 2
    cv2.warpAffine(image, np.column_stack([np.diag(scale), shift]), out.shape[1::-1], out)


def _sample_color_transform(frame: Frame, rng: np.random.Generator) -> Float[np.ndarray, "3 4"]:
    """Return a random change of brightness, contrast, saturation and hue as one affine RGB transform."""
    brightness, contrast, saturation = rng.uniform(1 - MAX_COLOR_CHANGE, 1 + MAX_COLOR_CHANGE, 3)
    angle, gray = rng.uniform(-MAX_HUE_CHANGE, MAX_HUE_CHANGE), LUMA_WEIGHTS @ cv2.mean(frame[::8])[:3]
    hue = np.cos(angle) * np.eye(3) + (1 - np.cos(angle)) / 3 + np.sin(angle) * HUE_ROTATION_GENERATOR
    linear = contrast * hue @ (saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS)
    return brightness * np.column_stack([linear, np.full(3, (1 - contrast) * gray)])
