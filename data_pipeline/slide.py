"""A random texture that translates at constant velocity: a clip with exact tracks, for tests."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, UInt8

VELOCITY = np.array([2, 1])
"""Pixels per frame, in x and y."""


def generate_noise_image(height: int, width: int, seed: int = 0) -> UInt8[np.ndarray, "H W 3"]:
    """Generate color noise with detail at three scales."""
    rng = np.random.default_rng(seed)
    noise = np.sum(
        [
            sigma * cv2.GaussianBlur(rng.normal(size=(height, width, 3)), (0, 0), sigma)
            for sigma in (1.2, 3, 8)
        ],
        0,
    )
    return (128 + 45 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def generate_slide_frames(
    frame_count: int, height: int, width: int, seed: int = 0
) -> Iterator[UInt8[np.ndarray, "H W 3"]]:
    """Yield the frames of `slide` lazily. The texture wraps around at twice the frame size."""
    image = generate_noise_image(2 * height, 2 * width, seed)
    return (np.roll(image, tuple(t * VELOCITY), (1, 0))[:height, :width].copy() for t in range(frame_count))


def slide(frames: int, height: int = 96, width: int = 128, seed: int = 0) -> UInt8[np.ndarray, "T H W 3"]:
    """Return a clip of `frames` frames in which a noise texture moves by `VELOCITY` per frame."""
    return np.stack(list(generate_slide_frames(frames, height, width, seed)))


def slide_truth(queries: Any, frames: int) -> Float[np.ndarray, "T N 2"]:
    """Return the true positions in the first `frames` frames of `slide`, for `queries` as (t, x, y) rows."""
    queries = np.asarray(queries, float)
    return queries[:, 1:] + (np.arange(frames)[:, None] - queries[:, 0])[..., None] * VELOCITY
