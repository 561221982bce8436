"""Color flow with the wheel of Baker et al. (2011): hue encodes direction, and saturation magnitude."""

import numpy as np
from jaxtyping import Float32, UInt8

from jaxtrack.io.flow import FlowFrame

WHEEL_COLORS = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 0, 0]])
"""Red, yellow, green, cyan, blue, magenta and red again."""
COLOR_POSITIONS = np.cumsum([0, 15, 6, 4, 11, 13, 6]) / 54
"""The angles of `WHEEL_COLORS`, in revolutions clockwise from the +x axis.
As in the authors' figures, a full revolution ends one step before red."""
HUE_COUNT = 1024
HUE_TABLE = np.stack(
    [np.interp(np.arange(HUE_COUNT) / HUE_COUNT, COLOR_POSITIONS, channel) for channel in WHEEL_COLORS.T], -1
).astype(np.float32)
OCCLUDED_BRIGHTNESS = 0.5


def estimate_max_magnitude(flow: Float32[np.ndarray, "H W 2"]) -> float:
    """Return the 99th percentile of the vectors' lengths, so that outliers don't desaturate the rest."""
    return float(np.percentile(np.linalg.norm(flow[::4, ::4], axis=-1), 99))


def colorize_flow(field: FlowFrame, max_magnitude: float) -> UInt8[np.ndarray, "H W 3"]:
    """Return an image that is white at zero flow and saturated from `max_magnitude` pixels on.

    Occluded pixels are darkened by `OCCLUDED_BRIGHTNESS`.
    """
    x, y = np.moveaxis(np.nan_to_num(field.flow), -1, 0)
    hue = HUE_TABLE[np.rint(np.arctan2(y, x) * (HUE_COUNT / (2 * np.pi))).astype(int) % HUE_COUNT]
    saturation = np.minimum(np.hypot(x, y) / max_magnitude, 1)[..., None]
    brightness = np.where(field.visible, np.float32(255), np.float32(255 * OCCLUDED_BRIGHTNESS))[..., None]
    return np.rint((1 - saturation * (1 - hue)) * brightness).astype(np.uint8)
