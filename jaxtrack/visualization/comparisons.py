"""Images that compare predictions with the ground truth."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxtrack.io.video import Frame
from jaxtrack.ops.coordinates import rescale
from jaxtrack.visualization import drawing

PANEL_HEIGHT = 256
MARKER_RADIUS = 4.0
TOLERANCE = 0.1
"""The default for `is_within_tolerance`, as in ALTracker's figures."""


def is_within_tolerance(
    xy: Float[np.ndarray, "N 2"], true_xy: Float[np.ndarray, "N 2"], tolerance: float, min_side: float
) -> Bool[np.ndarray, " N"]:
    """Test whether each error is at most `tolerance` times the longer side of the bounding box of `true_xy`.

    That side counts as at least `min_side`, because the box of a single point has no extent.
    """
    side = np.ptp(true_xy, axis=0).max() if len(xy) else 0
    return np.linalg.norm(xy - true_xy, axis=-1) <= tolerance * max(side, min_side)


def draw_errors(
    image: Frame,
    xy: Float[np.ndarray, "N 2"],
    true_xy: Float[np.ndarray, "N 2"],
    is_correct: Bool[np.ndarray, " N"],
    colors: UInt8[np.ndarray, "N 3"],
) -> None:
    """Draw a circle for each correct prediction, and a cross with a line to `true_xy` for each other one."""
    width = image.shape[1]
    xy = np.nan_to_num(xy).clip(-width, 2 * width).astype(np.float32)
    trail_lengths, is_filled = np.where(is_correct, 0, 2), np.zeros(is_correct.sum(), bool)
    drawing.draw_trails(image, np.stack([true_xy, xy]), trail_lengths, colors, MARKER_RADIUS)
    drawing.draw_dots(image, xy[is_correct], is_filled, colors[is_correct], MARKER_RADIUS)
    drawing.draw_crosses(image, xy[~is_correct], colors[~is_correct], MARKER_RADIUS)


def draw_error_panel(
    frame: Frame,
    xy: Float[np.ndarray, "N 2"],
    true_xy: Float[np.ndarray, "N 2"],
    colors: UInt8[np.ndarray, "N 3"],
    tolerance: float,
) -> UInt8[np.ndarray, "panel_height panel_width 3"]:
    """Return `frame` resized to `PANEL_HEIGHT`, with the errors drawn. Positions are in `frame`'s pixels."""
    height, width = frame.shape[:2]
    panel_width = round(PANEL_HEIGHT * width / height)
    panel = cv2.resize(frame, (panel_width, PANEL_HEIGHT), interpolation=cv2.INTER_AREA)
    xy, true_xy = (
        rescale(points, (height, width), (PANEL_HEIGHT, panel_width)).astype(np.float32)
        for points in (xy, true_xy)
    )
    draw_errors(panel, xy, true_xy, is_within_tolerance(xy, true_xy, tolerance, PANEL_HEIGHT / 8), colors)
    return panel
